// A convolution with a filter for each channel, whose weights are [taps,channels]. A thread takes RESULT_UNIT
// channels of a pixel.
#include "epilogue.glsl"

void main() {
  const uint index = GLOBAL_THREAD * RESULT_UNIT;
  if (index >= given.count) return;
  uint image = index;
  const uint channel = take(image, given.channels);
  const uint left = take(image, given.result_width) * given.stride_x - given.pad_x;
  const uint top = take(image, given.result_height) * given.stride_y - given.pad_y;

  vec4 sum = vec4(0);
  for (uint row = 0; row < given.kernel_height; ++row) {
    const uint y = top + row * given.dilation_y;
    if (y >= given.height) continue;
    UNROLL for (uint column = 0; column < KERNEL_WIDTH; ++column) {
      const uint x = left + column * given.dilation_x;
      if (x >= given.width) continue;
      sum += load_unit(given.left, ((image * given.height + y) * given.width + x) * given.columns + channel, RESULT_TYPE) *
             load_unit(given.right, (row * KERNEL_WIDTH + column) * given.columns + channel, RESULT_TYPE);
    }
  }
  finish(sum, fetch_column(0, channel), fetch_element(index), index);
}
