// Exponentials and their relatives for use inside fused kernels. Each passes on a NaN, and is tested against
// sleef. The coefficients are minimax fits.
#pragma once

#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {

constexpr float kLog2E = 1.44269504F;

// Horner's rule, from the highest power.
template <typename... Lower>
HWY_INLINE Vector polynomial(Vector x, float highest, Lower... lower) {
  Vector result = splat(highest);
  ((result = hn::MulAdd(result, x, splat(lower))), ...);
  return result;
}

// 2^x = 2^n 2^(x - n), with n = round(x). Adding 1.5 * 2^23 + 127 rounds x and leaves n + 127 in the low
// bits, which a shift turns into the float 2^n. So x must be from -126 to 128, which gives an infinity.
struct PowerOfTwo {
  HWY_INLINE explicit PowerOfTwo(Vector x) {
    const Vector magic = splat(12583039.0F);
    const Vector shifted = hn::Add(x, magic);
    whole = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), shifted)));
    rest = polynomial(hn::Sub(x, hn::Sub(shifted, magic)), 0.00132647271F, 0.00967151286F, 0.0555073375F,
                      0.240222421F, 0.693146978F, 1.0F);
  }

  Vector whole;
  Vector rest;
};

// 2^x for x <= 0, within 2e-7 relative, and zero where it would be subnormal.
HWY_INLINE Vector exp2_nonpositive(Vector x) {
  const PowerOfTwo power(x);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-125.0F)), hn::Mul(power.rest, power.whole));
}

// value sigmoid(scale x) = value / (1 + exp(-scale x)). Where the exponential overflows, the quotient is
// zero.
HWY_INLINE Vector gated(Vector value, Vector x, float scale = 1) {
  const PowerOfTwo power(clip(hn::Mul(x, splat(-kLog2E * scale)), splat(-100), splat(128)));
  return hn::Div(value, hn::MulAdd(power.rest, power.whole, splat(1)));
}

HWY_INLINE Vector sigmoid(Vector x) { return gated(splat(1), x); }

// (1 - e) / (1 + e) with e = exp(-2|x|) cancels near zero, where Taylor's series takes over.
HWY_INLINE Vector tanh(Vector x) {
  const Vector e = exp2_nonpositive(hn::Mul(hn::Abs(x), splat(-2 * kLog2E)));
  const Vector far = hn::CopySign(hn::Div(hn::Sub(splat(1), e), hn::Add(splat(1), e)), x);
  const Vector series = polynomial(hn::Mul(x, x), 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.25F)), hn::Mul(x, series), far);
}

// Phi(x). The logarithm of the normal tail Phi(-|x|) is nearly a parabola, so a short polynomial and one
// exponential give it within 3e-7, with no division. Past 6 it is under 1e-9.
HWY_INLINE Vector normal_distribution(Vector x) {
  const Vector distance = hn::Abs(x);
  const Vector logarithm = polynomial(distance, 2.90903549e-05F, -0.000719882688F, 0.00788522227F,
                                      -0.053080341F, -0.459023109F, -1.15112381F, -1.0F);
  const Vector tail = hn::IfThenZeroElse(hn::Gt(distance, splat(6)), exp2_nonpositive(logarithm));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

// Within 2 ulps: an odd polynomial up to 1, and then one for the logarithm of erfc, which is under 2^-25
// at 4.
HWY_INLINE Vector erf(Vector x) {
  const Vector distance = hn::Abs(x);
  const Vector series = polynomial(hn::Mul(x, x), 7.85378725e-05F, -0.000801017333F, 0.00518832542F,
                                   -0.026853811F, 0.112835854F, -0.37612626F, 0.128379166F);
  const PowerOfTwo tail(polynomial(hn::Sub(hn::Min(distance, splat(4)), splat(1)), 0.000217242705F,
                                   -0.00244528335F, 0.0140228169F, -0.0597361252F, -1.21639395F, -3.80722189F,
                                   -2.66841674F));
  const Vector far = hn::CopySign(hn::NegMulAdd(tail.rest, tail.whole, splat(1)), x);
  return hn::IfThenElse(hn::Gt(distance, splat(1)), far, hn::MulAdd(x, series, x));
}

HWY_INLINE Vector gelu(Vector x) { return hn::Mul(x, normal_distribution(x)); }

constexpr float kGeluScale = 1.59576912F;
constexpr float kGeluCubic = 0.044715F;

// x/2 (1 + tanh(u)) = x sigmoid(2u), with u = sqrt(2/pi) (x + 0.044715 x^3).
HWY_INLINE Vector gelu_tanh(Vector x) {
  return gated(x, hn::Mul(x, polynomial(hn::Mul(x, x), kGeluScale * kGeluCubic, kGeluScale)));
}

}  // namespace doppio::kernels::DOPPIO_ISA
