// Decodes rows of a packed matrix. A thread takes a run. The matrix may be one part of a larger one, and then
// rows of the other parts are left to their own launches.
#include "weights.glsl"

void main() {
  load_levels();
  const uint run = GLOBAL_THREAD % given.runs;
  const uint index = GLOBAL_THREAD / given.runs;
  if (index >= given.count) return;
  const int wanted = HAS_ROWS != 0 ? Ints(given.rows).at[index] : int(index);
  if (uint(wanted) >= given.all_rows) report(INDEX_OUT_OF_RANGE, wanted, given.all_rows, 0);
  const uint row = wanted - given.first_row;
  if (row >= given.own_rows) return;

  Run planes[PLANES];
  UNROLL for (uint plane = 0; plane < PLANES; ++plane) planes[plane] = fetch_run(given.matrix, row, run, plane);
  UNROLL for (uint quad = 0; quad < RUN / 4; ++quad) {
    vec4 weights = vec4(0);
    UNROLL for (uint plane = 0; plane < PLANES; ++plane) weights += weights_of(planes[plane], quad);
    UNROLL for (uint at = 0; at < 4; ++at) {
      const uint column = run * RUN + 4 * quad + at;
      if (column < given.depth) Floats(given.result).at[index * given.depth + column] = weights[at] * given.scale;
    }
  }
}
