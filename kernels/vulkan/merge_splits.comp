// Merges what attend_token.comp's splits found. A thread takes one number of the result.
#include "pages.glsl"

void main() {
  const uint row = GLOBAL_THREAD / DEPTH;
  if (row >= given.rows || Ints(given.positions).at[row / given.heads] < 0) return;
  Floats parts = Floats(given.partials + uint64_t(row) * (SPLITS * (DEPTH + 2) * 4));
  float peak = -INFINITY;
  UNROLL for (uint split = 0; split < SPLITS; ++split) peak = max(peak, parts.at[split * (DEPTH + 2) + DEPTH]);
  float sum = 0;
  float total = sink_of(row % given.heads, peak);
  UNROLL for (uint split = 0; split < SPLITS; ++split) {
    const uint first = split * (DEPTH + 2);
    const float factor = exp(parts.at[first + DEPTH] - peak);
    sum += factor * parts.at[first + GLOBAL_THREAD % DEPTH];
    total += factor * parts.at[first + DEPTH + 1];
  }
  Floats(given.result).at[GLOBAL_THREAD] = sum / total;
}
