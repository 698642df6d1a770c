// Reductions, scans and softmax. Real numbers accumulate in float64, and integers in 64 bits.
#include <utility>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"

namespace doppio::cpu::plain {
namespace {

enum class Combine { kSum, kMean, kProduct, kMax, kMin, kLogSumExp };

template <typename T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <typename T>
Wide<T> identity_of(Combine combine) {
  if (combine == Combine::kMax || combine == Combine::kLogSumExp) return kLeast<T>;
  if (combine == Combine::kMin) return kGreatest<T>;
  return combine == Combine::kProduct ? 1 : 0;
}

double log_add_exp(double left, double right) {
  const double largest = larger(left, right);
  return std::isfinite(largest) ? largest + std::log1p(std::exp(-std::fabs(left - right))) : largest;
}

template <typename W>
[[gnu::noinline]] W combined(Combine combine, W total, W value) {
  if (combine == Combine::kProduct) return static_cast<W>(wrapping(total) * wrapping(value));
  if (combine == Combine::kMax) return larger(total, value);
  if (combine == Combine::kMin) return smaller(total, value);
  if constexpr (std::is_floating_point_v<W>) {
    if (combine == Combine::kLogSumExp) return log_add_exp(total, value);
  }
  return static_cast<W>(wrapping(total) + wrapping(value));
}

struct Reduction {
  Combine combine;
  Walk kept;
  Walk reduced;
  bool is_bool;
};

template <typename T>
void reduce_range(const Reduction& reduction, const Frame& frame, int64_t begin, int64_t end) {
  const int64_t step = reduction.reduced.steps()[0];
  reduction.kept.visit(begin, end, [&](int64_t first, const Walk::Offsets& origin, int64_t length) {
    for (int64_t item = 0; item < length; ++item) {
      Wide<T> total = identity_of<T>(reduction.combine);
      reduction.reduced.visit([&](int64_t /*element*/, const Walk::Offsets& offsets, int64_t count) {
        const T* row = frame.input<T>(0) + origin[0] + item * reduction.kept.steps()[0] + offsets[0];
        for (int64_t index = 0; index < count; ++index)
          total = combined<Wide<T>>(reduction.combine, total, row[index * step]);
      });
      const auto terms = static_cast<Wide<T>>(reduction.reduced.size());
      if (reduction.combine == Combine::kMean && (terms > 0 || std::is_floating_point_v<T>)) total /= terms;
      frame.output<T>()[first + item] = reduction.is_bool ? total != 0 : static_cast<T>(total);
    }
  });
}

Kernel bind_reduce(const Binding& binding, Combine combine) {
  const Operand& input = binding.input(0);
  const Integers axes = binding.has(1) ? binding.input(1).constant.to_integers() : Integers();
  Shape kept = input.shape;
  Shape reduced(input.rank(), 1);
  if (axes.empty() && !binding.attributes().flag("noop_with_empty_axes")) std::swap(kept, reduced);
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, input.rank());
    reduced[axis] = input.shape[axis];
    kept[axis] = 1;
  }
  const Integers strides = strides_of(input.shape);
  const Reduction reduction{combine, Walk(kept, {strides}), Walk(reduced, {strides}),
                            input.dtype == DType::kBool};
  const auto function =
      choose_number(bool_as_byte(input.dtype), []<typename T>(T) { return &reduce_range<T>; });
  return over_ranges("plain reduce", function, reduction, reduction.kept.size(),
                     4 * reduction.reduced.size());
}

template <Combine kCombine>
Kernel bind_reduce(const Binding& binding) {
  return bind_reduce(binding, kCombine);
}

// Work along one axis.
struct Along {
  Lanes lanes;
  Combine combine = Combine::kSum;
  bool is_reversed = false;
  bool is_exclusive = false;
  bool is_logarithmic = false;
};

Lanes lanes_along(const Binding& binding, int64_t axis) {
  return {binding.input(0).shape, normalize_axis(axis, binding.input(0).rank())};
}

// Ties go to the first element in the direction of the search, and NaN beats every number.
template <typename T>
void find_extremes(const Along& along, const Frame& frame, int64_t begin, int64_t end) {
  const Lanes& lanes = along.lanes;
  for (int64_t lane = begin; lane < end; ++lane) {
    const T* values = frame.input<T>(0) + lanes.first(lane);
    int64_t best = along.is_reversed ? lanes.length - 1 : 0;
    T record = values[best * lanes.inner];
    for (int64_t step = 1; step < lanes.length && !is_nan(record); ++step) {
      const int64_t index = along.is_reversed ? lanes.length - 1 - step : step;
      const T value = values[index * lanes.inner];
      if (along.combine == Combine::kMax ? value <= record : value >= record) continue;
      best = index;
      record = value;
    }
    frame.output<int64_t>()[lane] = best;
  }
}

Kernel bind_arg_extremum(const Binding& binding) {
  const Along along{.lanes = lanes_along(binding, binding.attributes().integer("axis", 0)),
                    .combine = binding.node().is("ArgMax") ? Combine::kMax : Combine::kMin,
                    .is_reversed = binding.attributes().flag("select_last_index")};
  if (along.lanes.length == 0) reject("the axis has no elements to choose from");
  const auto function =
      choose_number(bool_as_byte(binding.input(0).dtype), []<typename T>(T) { return &find_extremes<T>; });
  return over_ranges("plain arg extremum", function, along, along.lanes.count(), along.lanes.length);
}

template <typename T>
void scan_lanes(const Along& along, const Frame& frame, int64_t begin, int64_t end) {
  const Lanes& lanes = along.lanes;
  for (int64_t lane = begin; lane < end; ++lane) {
    const int64_t first = lanes.first(lane);
    Wide<T> total = identity_of<T>(along.combine);
    for (int64_t step = 0; step < lanes.length; ++step) {
      const int64_t place = first + (along.is_reversed ? lanes.length - 1 - step : step) * lanes.inner;
      const Wide<T> next = combined<Wide<T>>(along.combine, total, frame.input<T>(0)[place]);
      frame.output<T>()[place] = static_cast<T>(along.is_exclusive ? total : next);
      total = next;
    }
  }
}

template <Combine kCombine>
Kernel bind_scan(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const int64_t axis =
      binding.has(1) ? binding.input(1).constant.to_integers()[0] : attributes.integer("axis", 0);
  const Along along{lanes_along(binding, axis), kCombine, attributes.flag("reverse"),
                    attributes.flag("exclusive")};
  const DType dtype = binding.input(0).dtype;
  if (kCombine == Combine::kLogSumExp && !is_floating(dtype)) return {};
  const auto function = choose_number(dtype, []<typename T>(T) { return &scan_lanes<T>; });
  return over_ranges("plain scan", function, along, along.lanes.count(), 4 * along.lanes.length);
}

template <typename T>
void softmax_lanes(const Along& along, const Frame& frame, int64_t begin, int64_t end) {
  const Lanes& lanes = along.lanes;
  for (int64_t lane = begin; lane < end; ++lane) {
    const T* source = frame.input<T>(0) + lanes.first(lane);
    T* target = frame.output<T>() + lanes.first(lane);
    const int64_t stop = lanes.length * lanes.inner;
    double largest = kLeast<double>;
    for (int64_t place = 0; place < stop; place += lanes.inner)
      largest = larger<double>(largest, source[place]);
    // Leaving out the largest term, which is 1, keeps the logarithm of a probability near 1 accurate.
    double rest = 0;
    bool has_left_out = false;
    for (int64_t place = 0; place < stop; place += lanes.inner) {
      const double shifted = source[place] - largest;
      if (shifted != 0 || std::exchange(has_left_out, true)) rest += std::exp(shifted);
    }
    const double sum = 1 + rest;
    const double log_sum = std::log1p(rest);
    for (int64_t place = 0; place < stop; place += lanes.inner) {
      const double shifted = source[place] - largest;
      target[place] = static_cast<T>(along.is_logarithmic ? shifted - log_sum : std::exp(shifted) / sum);
    }
  }
}

Kernel bind_softmax(const Binding& binding) {
  const Along along{.lanes = lanes_along(binding, binding.attributes().integer("axis", -1)),
                    .is_logarithmic = binding.node().is("LogSoftmax")};
  const auto function = choose_real(binding.input(0).dtype, []<typename T>(T) { return &softmax_lanes<T>; });
  return over_ranges("plain softmax", function, along, along.lanes.count(), 32 * along.lanes.length);
}

constexpr Entry kReductionEntries[] = {
    {"ArgMax", bind_arg_extremum},
    {"ArgMin", bind_arg_extremum},
    {"CumProd", bind_scan<Combine::kProduct>},
    {"CumSum", bind_scan<Combine::kSum>},
    {"LogCumSumExp", bind_scan<Combine::kLogSumExp>},
    {"LogSoftmax", bind_softmax},
    {"ReduceMax", bind_reduce<Combine::kMax>},
    {"ReduceMean", bind_reduce<Combine::kMean>},
    {"ReduceMin", bind_reduce<Combine::kMin>},
    {"ReduceProd", bind_reduce<Combine::kProduct>},
    {"ReduceSum", bind_reduce<Combine::kSum>},
    {"Softmax", bind_softmax},
};

}  // namespace

Family reduction() { return kReductionEntries; }

}  // namespace doppio::cpu::plain
