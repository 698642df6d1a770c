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

// What is read for a result. A kernel asks for these early, so that it does not wait for each in turn.
struct Column {
  vec4 bias;
  float scale;
};

struct Element {
  vec4 residual;
  vec4 gate;
};

// `group` chooses the scale and the biases.
Column fetch_column(uint group, uint column) {
  return Column(HAS_BIAS != 0 ? load_unit(given.bias, group * given.columns + column, RESULT_TYPE) : vec4(0),
                HAS_GROUP_SCALES != 0 ? Floats(given.group_scales).at[group] * given.scale : given.scale);
}

Element fetch_element(uint index) {
  return Element(HAS_RESIDUAL != 0 ? load_unit(given.residual, index, RESULT_TYPE) : vec4(0),
                 IS_GATED != 0 ? load_unit(given.result, index, RESULT_TYPE) : vec4(1));
}

void finish(vec4 x, Column column, Element element, uint index) {
  x = HAS_BIAS != 0 ? x * column.scale + column.bias : x * column.scale;
  if (HAS_RESIDUAL != 0 && RESIDUAL_IS_LAST == 0) x += element.residual;
  UNROLL for (uint at = 0; at < RESULT_UNIT; ++at) {
#if HAS_LIMITS
    x[at] = clip(x[at], given.low, given.high) + given.shift;
#endif
    x[at] = activate(x[at]);
  }
  x = (IS_SQUARED != 0 ? x * x : x) * element.gate;
  if (HAS_RESIDUAL != 0 && RESIDUAL_IS_LAST != 0) x += element.residual;
  if (RESULT_UNIT == 4) {
    store4(given.result, index, RESULT_TYPE, x);
  } else {
    store(given.result, index, RESULT_TYPE, x.x);
  }
}
