// Pooling over any number of spatial axes.
#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "graph/window.h"

namespace doppio::cpu::plain {
namespace {

struct Pool {
  Window window;
  Integers strides;  // Of the image.
  int64_t image_size;
  int64_t window_count;
  bool counts_padding;
  bool is_column_major;
  double power;  // LpPool's; zero for an average.
};

// The part of one window that lies inside the image.
class Patch {
 public:
  Patch(const Pool& pool, int64_t item) : pool_(pool), first_(item / pool.window_count * pool.image_size) {
    const Window& window = pool.window;
    for (int axis = window.rank(); axis-- > 0; item /= window.output[axis]) {
      const int64_t dilation = window.dilations[axis];
      const int64_t start = item % window.output[axis] * window.strides[axis] - window.pads_begin[axis];
      const auto taps_before = [&](int64_t limit) {
        return std::min(ceil_div(std::max<int64_t>(limit - start, 0), dilation), window.kernel[axis]);
      };
      counts_[axis] = taps_before(window.input[axis]) - taps_before(0);
      if (counts_[axis] > 0) first_ += (start + taps_before(0) * dilation) * pool.strides[axis];
      divisor_ *= static_cast<double>(
          pool.counts_padding ? taps_before(window.input[axis] + window.pads_end[axis]) : counts_[axis]);
    }
  }

  double divisor() const { return divisor_; }

  // Calls `visit` with each element's offset in the whole input.
  void for_each(FunctionRef<void(int64_t)> visit) const { descend(0, first_, visit); }

 private:
  void descend(int axis, int64_t offset, FunctionRef<void(int64_t)> visit) const {
    if (axis == pool_.window.rank()) return visit(offset);
    for (int64_t tap = 0; tap < counts_[axis]; ++tap) {
      descend(axis + 1, offset + tap * pool_.window.dilations[axis] * pool_.strides[axis], visit);
    }
  }

  const Pool& pool_;
  int64_t first_;
  int64_t counts_[kMaxRank];
  double divisor_ = 1;
};

int64_t to_column_major(const Pool& pool, int64_t offset) {
  int64_t within = 0;
  for (int axis = pool.window.rank(); axis-- > 0; offset /= pool.window.input[axis]) {
    within = within * pool.window.input[axis] + offset % pool.window.input[axis];
  }
  return offset * pool.image_size + within;
}

template <typename T>
void pool_maxima(const Pool& pool, const Frame& frame, int64_t begin, int64_t end) {
  const T* input = frame.input<T>(0);
  for (int64_t item = begin; item < end; ++item) {
    int64_t best = -1;
    Patch(pool, item).for_each([&](int64_t offset) {
      if (best < 0 || input[offset] > input[best] || is_nan(input[offset])) best = offset;
    });
    frame.output<T>()[item] = best < 0 ? kLeast<T> : input[best];
    if (auto* indices = frame.output<int64_t>(1)) {
      indices[item] = pool.is_column_major && best >= 0 ? to_column_major(pool, best) : best;
    }
  }
}

template <typename T>
void pool_sums(const Pool& pool, const Frame& frame, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; ++item) {
    const Patch patch(pool, item);
    double sum = 0;
    patch.for_each([&](int64_t offset) {
      const double value = frame.input<T>(0)[offset];
      sum += pool.power == 0 ? value : std::pow(std::fabs(value), pool.power);
    });
    frame.output<T>()[item] =
        static_cast<T>(pool.power == 0 ? sum / patch.divisor() : std::pow(sum, 1 / pool.power));
  }
}

RangeFunction<Pool> choose_pool(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if (!binding.node().is("MaxPool")) return choose_real(dtype, []<typename T>(T) { return &pool_sums<T>; });
  if (dtype == DType::kInt8) return pool_maxima<int8_t>;
  if (dtype == DType::kUint8) return pool_maxima<uint8_t>;
  return choose_real(dtype, []<typename T>(T) { return &pool_maxima<T>; });
}

Kernel bind_pool(const Binding& binding) {
  constexpr int64_t kWindowCost = 64;
  const Attributes& attributes = binding.attributes();
  const Window window = resolve_window(attributes, std::span(binding.input(0).shape).subspan(2),
                                       attributes.integers("kernel_shape"));
  const int64_t power = binding.node().is("LpPool") ? attributes.integer("p", 2) : 0;
  if (binding.node().is("LpPool") && power < 1) reject("p must be positive, but is {}", power);
  const Pool pool{window,
                  strides_of(window.input),
                  element_count(window.input),
                  element_count(window.output),
                  attributes.flag("count_include_pad"),
                  attributes.flag("storage_order"),
                  static_cast<double>(power)};
  return over_ranges("plain pool", choose_pool(binding), pool, binding.output().size(), kWindowCost);
}

constexpr Entry kPoolingEntries[] = {
    {"AveragePool", bind_pool}, {"LpPool", bind_pool}, {"MaxPool", bind_pool}};

}  // namespace

Family pooling() { return kPoolingEntries; }

}  // namespace doppio::cpu::plain
