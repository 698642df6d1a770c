// C's functions of floats. GLSL lacks some, and allows the others errors as large as 2^-11, or leaves them
// undefined for part of their range.
#ifndef MATH_GLSL
#define MATH_GLSL

#define PI 3.14159265358979
#define LN2 0.693147180559945

float with_sign_of(float x, float size) {
  return uintBitsToFloat(floatBitsToUint(size) & 0x7fffffffu | floatBitsToUint(x) & 0x80000000u);
}

// A GPU multiplies by a reciprocal, so 6 / 3 need not be 2. One correction makes it so.
float full_divide(float x, float y) {
  precise const float rough = x / y;
  precise const float better = fma(fma(-rough, y, x), 1 / y, rough);
  return IS_SOFTWARE != 0 || rough == 0 || !is_finite(better) ? rough : better;
}

float full_sqrt(float x) {
  precise const float rough = sqrt(x);
  precise const float better = fma(fma(-rough, rough, x), 0.5 / rough, rough);
  return x < 0 ? NAN : IS_SOFTWARE != 0 || !is_finite(better) ? rough : better;
}

// ---- Exponentials and logarithms ----

// log(1 + x) = 2 atanh(x / (2 + x)), for 1 + x within a factor of sqrt(2) from 1.
float log_near_one(float x) {
  const float s = x / (2 + x);
  const float t = s * s;
  return 2 * s * (1 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9)))));
}

// x is 2^exponent times the result, which suits the above.
float split_exponent(float x, out int exponent) {
  exponent = (floatBitsToInt(x) - 0x3f3504f3) >> 23;
  return intBitsToFloat(floatBitsToInt(x) - (exponent << 23));
}

float full_log(float x) {
  const bool is_tiny = x < 1e-30;
  int exponent;
  const float rest = split_exponent(is_tiny ? x * 4294967296.0 : x, exponent);
  const float result = (exponent - (is_tiny ? 32 : 0)) * LN2 + log_near_one(rest - 1);
  return x == 0 ? -INFINITY : x < 0 ? NAN : is_finite(x) ? result : x;
}

float full_log1p(float x) { return x > -0.29 && x < 0.41 ? log_near_one(x) : full_log(1 + x); }

float full_expm1(float x) {
  float series = 1;
  UNROLL for (int term = 8; term > 1; --term) series = 1 + x * series * (1.0 / term);
  return abs(x) < 0.5 ? x * series : exp(x) - 1;
}

float whole_power(float size, float y) {
  float result = 1;
  UNROLL for (uint bit = 0; bit < 6; ++bit, size *= size) result *= (uint(abs(y)) >> bit & 1) != 0 ? size : 1;
  return y < 0 ? full_divide(1, result) : result;
}

// The product of the exponent and y's upper bits is exact, so its whole part costs no precision.
float any_power(float size, float y) {
  int exponent;
  const float rest = log_near_one(split_exponent(size, exponent) - 1) / LN2;
  const float upper = uintBitsToFloat(floatBitsToUint(y) & 0xfffff000u);
  const float whole = clamp(round(upper * exponent), -126, 126);
  precise const float fraction = (upper * exponent - whole) + (y - upper) * exponent + y * rest;
  return exp2(fraction) * intBitsToFloat((int(whole) + 127) << 23);
}

float full_pow(float x, float y) {
  const bool is_whole = floor(y) == y;
  float size = mix(any_power(abs(x), y), whole_power(abs(x), y), is_whole && abs(y) < 64);
  if (x == 0 || !is_finite(x) || !is_finite(y)) size = abs(x) > 1 == y > 0 ? INFINITY : 0;
  if (is_nan(x) || is_nan(y) || (x < 0 && !is_whole && is_finite(x))) size = NAN;
  if (y == 0 || x == 1 || (x == -1 && is_whole)) size = 1;
  return is_whole && floor(y / 2) != y / 2 ? with_sign_of(x, size) : size;
}

float full_tanh(float x) {
  const float grown = full_expm1(2 * abs(x));
  return with_sign_of(x, abs(x) > 10 ? 1 : grown / (grown + 2));
}

float full_cosh(float x) {
  const float root = exp(abs(x) / 2);
  return 0.5 * root * root + 0.5 * exp(-abs(x));
}

float full_sinh(float x) { return full_tanh(x) * full_cosh(x); }
float full_atanh(float x) { return with_sign_of(x, full_log1p(2 * abs(x) / (1 - abs(x))) / 2); }

float full_asinh(float x) {
  const float size = abs(x);
  return with_sign_of(x, size > 1e9 ? full_log(size) + LN2 : full_log1p(size + x * x / (1 + sqrt(1 + x * x))));
}

float full_acosh(float x) {
  return x < 1 ? NAN : x > 1e9 ? full_log(x) + LN2 : full_log1p(x - 1 + sqrt((x - 1) * (x + 1)));
}

// For x from 0, within 1.5e-7: Abramowitz and Stegun's 7.1.26.
float rough_erfc(float x) {
  const float t = 1 / (1 + 0.3275911 * x);
  return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) *
         exp(-x * x);
}

float full_erf(float x) {
  float series = 1.0 / 17;
  UNROLL for (int term = 7; term >= 0; --term) series = 1.0 / (2 * term + 1) - x * x * series * (1.0 / (term + 1));
  return abs(x) < 0.8 ? 1.128379167 * x * series : with_sign_of(x, 1 - rough_erfc(abs(x)));
}

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

// ---- Angles ----

// The bits of 1 / 2 pi, after 64 zeros.
const uint kTurnBits[8] = {0, 0, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u};

// The sine of |x| plus some quarter turns. The angle's fraction of a turn is found in integers, as Payne and
// Hanek do, so a position's rotation is as exact at a million radians as at one.
float turned_sine(float x, uint quarters) {
  float angle = abs(x);
  if (!is_finite(x)) return NAN;
  if (angle > PI / 4) {
    const uint bits = floatBitsToUint(angle);
    const uint word = ((bits >> 23) - 86) / 32;
    const uint shift = ((bits >> 23) - 86) % 32;
    const uint64_t window = packUint2x32(uvec2(kTurnBits[word + 1], kTurnBits[word])) << shift |
                            uint64_t(kTurnBits[word + 2]) >> (32 - shift);
    const uint64_t turn = window * (bits & 0x7fffffu | 0x800000u);
    quarters += uint((turn + (1ul << 61)) >> 62);
    angle = float(int64_t(turn << 2)) * (PI / 2 / 18446744073709551616.0);
  }
  const float t = angle * angle;
  const float sine = angle + angle * t * (-1.0 / 6 + t * (1.0 / 120 + t * (-1.0 / 5040 + t * (1.0 / 362880))));
  const float cosine = 1 + t * (-0.5 + t * (1.0 / 24 + t * (-1.0 / 720 + t * (1.0 / 40320 - t * (1.0 / 3628800)))));
  const float result = (quarters & 1) != 0 ? cosine : sine;
  return (quarters & 2) != 0 ? -result : result;
}

float full_sin(float x) { return with_sign_of(x, 1) * turned_sine(x, 0); }
float full_cos(float x) { return turned_sine(x, 1); }
float full_tan(float x) { return full_sin(x) / full_cos(x); }

float full_atan(float x) {
  const float size = abs(x);
  const uint eighths = size > 2.414213562 ? 2 : size > 0.414213562 ? 1 : 0;
  const float t = eighths == 2 ? -1 / size : eighths == 1 ? (size - 1) / (size + 1) : size;
  float series = 0;
  UNROLL for (int term = 17; term > 0; term -= 2) series = 1.0 / term - t * t * series;
  return with_sign_of(x, eighths * (PI / 4) + t * series);
}

float full_asin(float x) { return full_atan(x / full_sqrt((1 - x) * (1 + x))); }
float full_acos(float x) { return 2 * full_atan(full_sqrt((1 - x) / (1 + x))); }

// It is exact: a remainder of the significands.
float full_fmod(float x, float y) {
  if (!is_finite(x) || is_nan(y) || y == 0) return NAN;
  if (abs(x) < abs(y)) return x;
  const ivec2 bits = floatBitsToInt(abs(vec2(x, y)));
  const ivec2 exponents = max(bits >> 23, 1);
  const ivec2 significands = bits - ((exponents - 1) << 23);
  uint64_t rest = uint(significands.x) % uint(significands.y);
  for (int left = exponents.x - exponents.y; left > 0; left -= 32) rest = (rest << min(left, 32)) % uint(significands.y);
  return with_sign_of(x, float(uint(rest)) * (1.0 / 8388608) * intBitsToFloat(exponents.y << 23));
}

#endif
