// Binary weights, ternary ones of two bits each, and adaptive ones that are the sum of up to three scaled
// ternary planes. A block's planes follow each other and meet the same activations, so all are read in one
// pass. Codes this small leave room for a whole block of 256 in one 16-bit sum.
#include "kernels/cpu/block_readers.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {
namespace {

template <int kBits>
struct Planes {
  static constexpr bool kIsWhole = false;

  static DOPPIO_INLINE int64_t group_size(const BlockFormat& format) { return format.group_size; }

  template <typename Visitor>
  static DOPPIO_INLINE void walk(const BlockFormat format, Blocks next, int64_t depth, Visitor& visitor) {
    for (; depth > 0; depth -= format.group_size) {
      for (int plane = 0; plane < format.planes; ++plane) {
        PanelFloats scales;
        PanelFloats minimums = {};
        take_row(next.headers, format.scale_type, scales);
        if (format.has_minimum) take_row(next.headers, format.scale_type, minimums);

        visitor.start();
        for (int64_t first = 0; first * kStepDepth < format.group_size; first += kChunkSteps) {
          prefetch_chunk<kBits>(next);
          DOPPIO_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
            DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
              visitor.step(first + step, vector, codes_of<kBits>(next, step, vector));
            }
          }
          next.codes += kRowBytes;
        }
        visitor.finish(scales, minimums);
      }
      visitor.advance();
    }
  }
};

}  // namespace

Reader ternary_reader(const BlockFormat& format) {
  return format.bits == 1 ? reader_of<Planes<1>>() : reader_of<Planes<2>>();
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
