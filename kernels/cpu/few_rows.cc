// Attention of a few queries, which is bound by reading the keys and values. Packing them, as a matrix
// product would, costs more than all the arithmetic.
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr int kRowsTogether = 4;

// Rows this far ahead are fetched meanwhile: a head's are too few for the processor to notice in time.
constexpr int64_t kRowsAhead = 8;

HWY_INLINE void prefetch_ahead(const float* element, int64_t stride) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer there could not be formed.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(element) +
                                                   kRowsAhead * stride * sizeof(float)));
}

template <int kRows, int kKeys>
HWY_INLINE void dot_tile(const FewRows& product, int64_t first) {
  Vector sums[kRows][kKeys];
  DOPPIO_UNROLL for (int index = 0; index < kRows * kKeys; ++index) sums[index / kKeys][index % kKeys] =
      splat(0);
  for_each_vector(product.depth, [&](int64_t index, int64_t lanes) {
    DOPPIO_UNROLL for (int key = 0; key < kKeys; ++key) {
      const float* source = product.matrix + (first + key) * product.matrix_stride + index;
      prefetch_ahead(source, product.matrix_stride);
      const Vector stored = load(source, lanes);
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        sums[row][key] =
            hn::MulAdd(load(product.left + row * product.left_stride + index, lanes), stored, sums[row][key]);
      }
    }
  });
  DOPPIO_UNROLL for (int index = 0; index < kRows * kKeys; ++index) {
    product.output[index / kKeys * product.output_stride + first + index % kKeys] =
        sum_of_lanes(sums[index / kKeys][index % kKeys]);
  }
}

template <int kRows>
HWY_NOINLINE HWY_FLATTEN void dot_some_rows(const FewRows product) {
  constexpr int kKeys = kRows < 3 ? 4 : 2;
  int64_t key = 0;
  for (; key + kKeys <= product.count; key += kKeys) dot_tile<kRows, kKeys>(product, key);
  for (; key < product.count; ++key) dot_tile<kRows, 1>(product, key);
}

// Adds the matrix's rows [first, end) into `kVectors` of each output row. Only the last vector may be
// partial.
template <int kRows, int kVectors>
HWY_INLINE void mix_tile(const FewRows& product, int64_t first, int64_t end, int64_t column, int64_t lanes) {
  Vector sums[kRows][kVectors];
  const auto output = [&](int index) {
    return product.output + index / kVectors * product.output_stride + column + index % kVectors * kLanes;
  };
  DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
    sums[index / kVectors][index % kVectors] = first == 0 ? splat(0) : load(output(index), lanes);
  }
  for (int64_t key = first; key < end; ++key) {
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const float* source = product.matrix + key * product.matrix_stride + column + vector * kLanes;
      prefetch_ahead(source, 2 * product.matrix_stride);
      const Vector stored = load(source, lanes);
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        sums[row][vector] =
            hn::MulAdd(splat(product.left[row * product.left_stride + key]), stored, sums[row][vector]);
      }
    }
  }
  DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
    store(sums[index / kVectors][index % kVectors], output(index), lanes);
  }
}

// A block of the matrix's rows stays in the nearest cache while its columns are taken in turn.
template <int kRows>
HWY_NOINLINE HWY_FLATTEN void mix_some_rows(const FewRows product) {
  constexpr int kVectors = kRows < 3 ? 4 : 2;
  for (int64_t first = 0; first < product.count; first += 2 * kRowsAhead) {
    const int64_t end = smaller(first + 2 * kRowsAhead, product.count);
    int64_t column = 0;
    for (; column + kVectors * kLanes <= product.depth; column += kVectors * kLanes)
      mix_tile<kRows, kVectors>(product, first, end, column, kLanes);
    for (; column < product.depth; column += kLanes)
      mix_tile<kRows, 1>(product, first, end, column, smaller(kLanes, product.depth - column));
  }
}

using SomeRows = void (*)(FewRows);

void in_groups_of_rows(const SomeRows (&functions)[kRowsTogether], FewRows product) {
  for (; product.rows > 0; product.rows -= kRowsTogether) {
    functions[smaller(product.rows, kRowsTogether) - 1](product);
    if (product.rows <= kRowsTogether) return;
    product.left += kRowsTogether * product.left_stride;
    product.output += kRowsTogether * product.output_stride;
  }
}

}  // namespace

void dot_rows(const FewRows& product) {
  in_groups_of_rows({dot_some_rows<1>, dot_some_rows<2>, dot_some_rows<3>, dot_some_rows<4>}, product);
}

void mix_rows(const FewRows& product) {
  in_groups_of_rows({mix_some_rows<1>, mix_some_rows<2>, mix_some_rows<3>, mix_some_rows<4>}, product);
}

}  // namespace doppio::kernels::DOPPIO_ISA
