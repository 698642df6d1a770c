// Finishes a product whose depth was split between blocks.
#include "epilogue.glsl"

void main() {
  const uint first = GLOBAL_THREAD * RESULT_UNIT;
  const uint count = given.rows * given.columns;
  if (first >= count) return;
  vec4 sum = vec4(0);
  UNROLL for (uint split = 0; split < SPLITS; ++split) sum += load_unit(given.partials, split * count + first, F32);
  const uint column = first % given.columns;
  const uint index = first / given.columns * given.result_pitch + column;
  finish(sum, fetch_column(0, column), fetch_element(index), index);
}
