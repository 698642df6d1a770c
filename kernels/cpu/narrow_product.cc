// Floats times one panel of narrow weights or cache entries. Widening uses other ports than multiplying does,
// so it is done in the tile, and nothing is expanded in memory.
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/language_table.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace lanes {
namespace {

constexpr int kTileRows = 6;
constexpr int64_t kLineBytes = 64;

template <typename T, int kRows, int kPanels = 1>
void multiply_tile(const NarrowProduct& product, int64_t first_row) {
  // A short tile keeps several sums for each result, or it would wait on the adder.
  constexpr int kChains = kRows <= kShortNarrowRows ? 2 : 1;
  constexpr int kUnrolled = 2;
  const int64_t b_bytes = product.b_stride * int64_t{sizeof(T)};
  const int64_t a_stride = product.a_stride;
  const int64_t distance = first_row == 0 ? product.prefetch_distance : 0;
  const float* a = product.a + first_row * a_stride;
  const std::byte* b = product.b;
  const int64_t twin_bytes = product.twin_bytes;
  Floats sums[kChains][kPanels * kRows][kPanelVectors] = {};
  const auto step = [&](int chain) __attribute__((always_inline)) {
    DOPPIO_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
      const std::byte* own = b + panel * twin_bytes;
      const Floats right[kPanelVectors] = {load<T>(own), load<T>(own + kCount * sizeof(T))};
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        const Floats left = splat(a[row * a_stride]);
        DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
          Floats& sum = sums[chain][panel + row][vector];
          sum = multiply_add(left, right[vector], sum);
        }
      }
      DOPPIO_UNROLL for (int64_t line = 0; line < kPanelWidth * int64_t{sizeof(T)}; line += kLineBytes)
          prefetch<kPanels == 1>(own, kPanels * distance + line);
    }
    b += b_bytes;
    ++a;
  };

  int64_t left = product.depth;
  for (; left >= kUnrolled; left -= kUnrolled) {
    DOPPIO_UNROLL for (int index = 0; index < kUnrolled; ++index) step(index % kChains);
  }
  for (; left > 0; --left) step(0);

  float* const targets = product.sums + first_row * product.sums_stride;
  const int64_t stride = kPanels > 1 ? product.twin_sums : product.sums_stride;
  const bool accumulates = product.accumulates;
  DOPPIO_UNROLL for (int row = 0; row < kPanels * kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      float* target = targets + row * stride + vector * kCount;
      Floats total = sums[0][row][vector];
      DOPPIO_UNROLL for (int chain = 1; chain < kChains; ++chain) total += sums[chain][row][vector];
      if constexpr (__is_same(T, Float8)) total *= read<Floats>(product.scales + vector * kCount);
      write(accumulates ? total + read<Floats>(target) : total, target);
    }
  }
}

template <typename T>
void multiply(const NarrowProduct& product) {
  constexpr void (*kByRows[kTileRows])(const NarrowProduct&, int64_t) = {
      multiply_tile<T, 1>, multiply_tile<T, 2>, multiply_tile<T, 3>,
      multiply_tile<T, 4>, multiply_tile<T, 5>, multiply_tile<T, 6>};
  if (product.twin_bytes != 0) return multiply_tile<T, 1, 2>(product, 0);
  for (int64_t row = 0; row < product.rows; row += kTileRows) {
    kByRows[(product.rows - row < kTileRows ? product.rows - row : kTileRows) - 1](product, row);
  }
}

// Calls `action` with a value of the type that holds such an element.
template <typename Action>
void with_type(Element element, Action action) {
  switch (element) {
    case Element::kFloat32:
      return action(float{});
    case Element::kFloat16:
      return action(Float16{});
    case Element::kBfloat16:
      return action(Bfloat16{});
    case Element::kInt8:
      return action(int8_t{});
    case Element::kFloat8:
      return action(Float8{});
  }
}

}  // namespace
}  // namespace lanes

void multiply_narrow(const NarrowProduct& product) {
  lanes::with_type(product.element, [&]<typename T>(T) { lanes::multiply<T>(product); });
}

void widen(Element element, const std::byte* source, float* target, int64_t count) {
  lanes::with_type(element, [&]<typename T>(T) {
    for (int64_t index = 0; index < count; index += lanes::kCount)
      lanes::write(lanes::load<T>(source + index * sizeof(T)), target + index);
  });
}

int64_t narrow_panel_width() { return lanes::kPanelWidth; }

}  // namespace doppio::kernels::DOPPIO_ISA
