// Prepares rows for a product with packed weights: normalised, and padded with zeros to whole runs. For the
// matrix units they become float16, in the order of halves_of(), and scaled to fill its range. A block takes a
// row, and leaves the factor that its sums need.
#include "block.glsl"

vec4 read_quad(uint column, inout float squares) {
  const vec4 x = load_in_row(given.left, BLOCK * given.depth, column, given.depth, LEFT_TYPE, LEFT_UNIT);
  squares += dot(x, x);
  return HAS_NORM != 0 ? x * load_in_row(given.norm, 0, column, given.depth, F32, LEFT_UNIT) : x;
}

void main() {
  float squares = 0;
  float largest = 0;
  for (uint column = 4 * THREAD; column < given.depth; column += 4 * THREADS)
    largest = max(largest, largest_of(abs(read_quad(column, squares))));
  const float factor = HAS_NORM != 0 ? inversesqrt(block_sum(squares) / given.depth + given.epsilon) : 1;
  const int exponent = RESULT_TYPE == F16 ? clamp((floatBitsToInt(block_max(largest)) >> 23) - 127 - 14, -100, 113) : 0;
  if (THREAD == 0) Floats(given.factors).at[BLOCK] = factor * intBitsToFloat((127 + exponent) << 23);

  for (uint column = 4 * THREAD; column < given.padded_depth; column += 4 * THREADS) {
    const vec4 x = read_quad(column, squares) * intBitsToFloat((127 - exponent) << 23);
    store4(given.result, BLOCK * given.padded_depth + column, RESULT_TYPE, RESULT_TYPE == F16 ? x.xzyw : x);
  }
}
