// Operators that choose elements by their values.
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

// A key that orders as the number does, with NaN last. It lets one sort serve every dtype.
template <typename T>
uint64_t order_key(T value) {
  constexpr uint64_t kSignBit = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(value) + 0.0);
    return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSignBit : 0);
  }
}

using KeyReader = uint64_t (*)(const std::byte* elements, int64_t index);

KeyReader key_reader(DType dtype) {
  return choose_number(bool_as_byte(dtype), []<typename T>(T) -> KeyReader {
    return [](const std::byte* elements, int64_t index) {
      return order_key(reinterpret_cast<const T*>(elements)[index]);
    };
  });
}

Kernel bind_top_k(const Binding& binding) {
  using Candidate = std::pair<uint64_t, int64_t>;
  const Operand& input = binding.input(0);
  const KeyReader read_key = key_reader(input.dtype);
  if (read_key == nullptr) return {};
  const int axis = normalize_axis(binding.attributes().integer("axis", -1), input.rank());
  const Lanes source(input.shape, axis);
  const Lanes target(binding.output().shape, axis);
  const uint64_t flip = binding.attributes().flag("largest", true) ? UINT64_MAX : 0;
  const size_t size = element_size(input.dtype);

  const auto run = [=](const Frame& frame) {
    frame.threads.for_each(source.count(), [&](int64_t lane, int worker) {
      Candidate* candidates = reinterpret_cast<Candidate*>(frame.scratch) + worker * source.length;
      const int64_t first = source.first(lane);
      for (int64_t index = 0; index < source.length; ++index) {
        candidates[index] = {read_key(frame.input(0), first + index * source.inner) ^ flip, index};
      }
      std::partial_sort(candidates, candidates + target.length, candidates + source.length);
      for (int64_t rank = 0; rank < target.length; ++rank) {
        const int64_t place = target.first(lane) + rank * target.inner;
        const int64_t index = candidates[rank].second;
        std::memcpy(frame.output() + place * size, frame.input(0) + (first + index * source.inner) * size,
                    size);
        if (auto* indices = frame.output<int64_t>(1)) indices[place] = index;
      }
    });
  };
  const int64_t candidates = checked_multiply(source.length, binding.threads().count());
  return {.name = "top k",
          .run = run,
          .scratch_bytes = static_cast<size_t>(checked_multiply(candidates, sizeof(Candidate)))};
}

Integers true_positions(const Tensor& tensor) {
  const Tensor flags = tensor.dtype() == DType::kString ? tensor : convert(tensor, DType::kBool);
  Integers positions;
  for (int64_t index = 0; index < flags.size(); ++index) {
    const bool is_set =
        flags.dtype() == DType::kString ? !flags.string(index).empty() : flags.bytes()[index] != std::byte{0};
    if (is_set) positions.push_back(index);
  }
  return positions;
}

Tensors non_zero(const DynamicCall& call) {
  const Shape shape = call.input(0).rank() == 0 ? Shape{1} : call.input(0).shape();
  const Integers positions = true_positions(call.input(0));
  const Tensor result = call.allocate(DType::kInt64, {std::ssize(shape), std::ssize(positions)});
  auto* coordinate = result.data<int64_t>();
  const Integers strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t position : positions) *coordinate++ = position / strides[axis] % shape[axis];
  }
  return {result};
}

// Input 0 and the axis to work along; without the attribute, the input is flattened.
std::pair<Tensor, int> input_and_axis(const DynamicCall& call) {
  const Tensor& input = call.input(0);
  element_size(input.dtype());
  if (!call.attributes().has("axis")) return {input.reshaped({input.size()}), 0};
  return {input, normalize_axis(call.attributes().integer("axis"), input.rank())};
}

Tensor take(const DynamicCall& call, const Tensor& input, int axis, const Integers& indices) {
  const Lanes lanes(input.shape(), axis);
  Shape shape = input.shape();
  shape[axis] = std::ssize(indices);
  const Tensor result = call.allocate(input.dtype(), shape);
  const size_t block = lanes.inner * element_size(input.dtype());
  std::byte* target = result.bytes();
  for (int64_t outer = 0; outer < lanes.outer && result.size() > 0; ++outer) {
    for (const int64_t index : indices)
      target = std::copy_n(input.bytes() + (outer * lanes.length + index) * block, block, target);
  }
  return result.dtype() == DType::kString ? result.clone() : result;
}

Tensors compress(const DynamicCall& call) {
  const auto [input, axis] = input_and_axis(call);
  const Integers indices = true_positions(call.input(1));
  if (!indices.empty() && indices.back() >= input.shape()[axis])
    reject("the condition is longer than the axis");
  return {take(call, input, axis, indices)};
}

void sort_indices(Integers& indices, FunctionRef<bool(int64_t, int64_t)> is_before) {
  std::stable_sort(indices.begin(), indices.end(), is_before);
}

Integers all_indices(int64_t count) {
  Integers indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// For each slice along the axis, the first slice that equals it; and those first ones in ascending order.
std::pair<Integers, Integers> find_equal_slices(const Tensor& input, const Lanes& lanes) {
  const bool is_text = input.dtype() == DType::kString;
  const Tensor values =
      is_text || key_reader(input.dtype()) != nullptr ? input : convert(input, DType::kFloat32);
  const KeyReader read_key = key_reader(values.dtype());
  const auto is_before = [&](int64_t left, int64_t right) {
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      const int64_t first = lanes.first(lane) + left * lanes.inner;
      const int64_t second = lanes.first(lane) + right * lanes.inner;
      const auto order = is_text ? values.string(first) <=> values.string(second)
                                 : read_key(values.bytes(), first) <=> read_key(values.bytes(), second);
      if (std::is_neq(order)) return std::is_lt(order);
    }
    return false;
  };
  Integers order = all_indices(lanes.length);
  sort_indices(order, is_before);
  Integers leaders(order.size());
  Integers firsts;
  for (const int64_t index : order) {
    if (firsts.empty() || is_before(firsts.back(), index)) firsts.push_back(index);
    leaders[index] = firsts.back();
  }
  return {leaders, firsts};
}

Tensors unique(const DynamicCall& call) {
  const auto [input, axis] = input_and_axis(call);
  const Lanes lanes(input.shape(), axis);
  check_memory(lanes.length * sizeof(int64_t), call.memory_limit, "the inverse indices");
  auto [inverse, firsts] = find_equal_slices(input, lanes);
  if (!call.attributes().flag("sorted", true)) sort_indices(firsts, std::less<int64_t>());

  Integers places(inverse.size());
  for (size_t place = 0; place < firsts.size(); ++place) places[firsts[place]] = static_cast<int64_t>(place);
  Integers counts(firsts.size());
  for (int64_t& entry : inverse) {
    entry = places[entry];
    ++counts[entry];
  }
  return {take(call, input, axis, firsts), Tensor::from(firsts), Tensor::from(inverse), Tensor::from(counts)};
}

struct Box {
  Box(const float* given, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      low[axis] = is_centred ? given[axis] - given[axis + 2] / 2 : std::min(given[axis], given[axis + 2]);
      high[axis] = is_centred ? given[axis] + given[axis + 2] / 2 : std::max(given[axis], given[axis + 2]);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float intersection_over_union(const Box& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  float low[2];
  float high[2];
};

Tensors suppress(const DynamicCall& call) {
  const Shape& shape = call.input(1).shape();
  if (shape.size() != 3 || call.input(0).shape() != Shape{shape[0], shape[2], 4}) {
    reject("boxes must be [batch,count,4], and scores [batch,classes,count]");
  }
  const auto setting = [&](size_t index, double fallback) {
    return call.has(index) && call.input(index).size() > 0 ? call.input(index).to_doubles()[0] : fallback;
  };
  const double most = setting(2, 0);
  const double overlap = setting(3, 0);
  const double least_score = setting(4, -HUGE_VAL);
  const bool is_centred = call.attributes().flag("center_point_box");
  const std::vector<float> boxes = call.input(0).to_floats();
  const std::vector<float> all_scores = call.input(1).to_floats();

  Integers selected;
  for (int64_t list = 0; list < shape[0] * shape[1] && shape[2] > 0; ++list) {
    const float* scores = all_scores.data() + list * shape[2];
    Integers order = all_indices(shape[2]);
    std::erase_if(order, [&](int64_t index) { return !(scores[index] > least_score); });
    sort_indices(order, [&](int64_t left, int64_t right) { return scores[left] > scores[right]; });
    std::vector<Box> kept;
    for (const int64_t index : order) {
      if (static_cast<double>(kept.size()) >= most) break;
      const Box box(boxes.data() + (list / shape[1] * shape[2] + index) * 4, is_centred);
      if (std::any_of(kept.begin(), kept.end(),
                      [&](const Box& other) { return box.intersection_over_union(other) > overlap; }))
        continue;
      kept.push_back(box);
      selected.insert(selected.end(), {list / shape[1], list % shape[1], index});
    }
  }
  return {Tensor::from(selected, {std::ssize(selected) / 3, 3})};
}

constexpr Entry kSelectionEntries[] = {
    {"Compress", nullptr, compress}, {"NonMaxSuppression", nullptr, suppress},
    {"NonZero", nullptr, non_zero},  {"TopK", bind_top_k},
    {"Unique", nullptr, unique},
};

}  // namespace

Family selection() { return kSelectionEntries; }

}  // namespace doppio::cpu::plain
