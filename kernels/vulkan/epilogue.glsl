// What becomes of a product's sums, as Epilogue in src/backends/vulkan/epilogue.h describes it. It takes
// RESULT_UNIT neighbours at a time: four, or only the first of a vec4.
#include "math.glsl"

float clip(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

// In the order of Activation::Kind.
float activate(float x) {
  switch (ACTIVATION) {
    case 1: return clip(x, given.alpha, given.beta);
    case 2: return x < 0 ? given.alpha * x : x;
    case 3: return clip(given.alpha * x + given.beta, 0, 1);
    case 4: return x * clip(x * (1.0 / 6) + 0.5, 0, 1);
    case 5: return sigmoid(x);
    case 6: return x * sigmoid(given.alpha * x);
    case 7: return full_tanh(x);
    case 8: {
      const float tail = 0.5 * rough_erfc(abs(x) * 0.70710678);
      return x * (x < 0 ? tail : 1 - tail);
    }
    case 9: return x * sigmoid(1.59576912 * (x + 0.044715 * x * x * x));
  }
  return x;
}

vec4 load_unit(uint64_t tensor, uint index, const int type) {
  return RESULT_UNIT == 4 ? load4(tensor, index, type) : vec4(load(tensor, index, type));
}

// `group` chooses the scale and the biases. The result has no gate and no last residual yet.
vec4 activated(vec4 x, uint index, uint group, uint column) {
  x *= given.scale;
  if (HAS_GROUP_SCALES != 0) x *= Floats(given.group_scales).at[group];
  if (HAS_BIAS != 0) x += load_unit(given.bias, group * given.columns + column, RESULT_TYPE);
  if (HAS_RESIDUAL != 0 && RESIDUAL_IS_LAST == 0) x += load_unit(given.residual, index, RESULT_TYPE);
  UNROLL for (uint at = 0; at < RESULT_UNIT; ++at) {
#if HAS_LIMITS
    x[at] = clip(x[at], given.low, given.high) + given.shift;
#endif
    x[at] = activate(x[at]);
  }
  return IS_SQUARED != 0 ? x * x : x;
}

void store_result(vec4 x, uint index) {
  if (IS_GATED != 0) x *= load_unit(given.result, index, RESULT_TYPE);
  if (HAS_RESIDUAL != 0 && RESIDUAL_IS_LAST != 0) x += load_unit(given.residual, index, RESULT_TYPE);
  if (RESULT_UNIT == 4) {
    store4(given.result, index, RESULT_TYPE, x);
  } else {
    store(given.result, index, RESULT_TYPE, x.x);
  }
}
