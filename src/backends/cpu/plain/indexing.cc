// Gathers and scatters. Every index is checked.
#include <cstring>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/rows.h"
#include "backends/cpu/plain/walk.h"

namespace doppio::cpu::plain {
namespace {

constexpr size_t kIndices = 1;
constexpr size_t kUpdates = 2;
constexpr int64_t kIndexCost = 8;
constexpr int64_t kMostBlockBytes = 16384;

// Reads input 1.
class Indices {
 public:
  explicit Indices(const Binding& binding) : is_wide_(binding.input(kIndices).dtype != DType::kInt32) {
    if (is_wide_) binding.expect_dtype(DType::kInt64, inputs_at(kIndices));
  }

  // The index at `position`, counted from the start of an axis that has `size` elements.
  int64_t read(const Frame& frame, int64_t position, int64_t size) const {
    const int64_t index =
        is_wide_ ? frame.input<int64_t>(kIndices)[position] : frame.input<int32_t>(kIndices)[position];
    return resolve_index(index, size);
  }

 private:
  bool is_wide_;
};

void copy_block(const std::byte* source, std::byte* target, int64_t bytes) {
  // Constant sizes make these single moves.
  if (bytes == 4) {
    std::memcpy(target, source, 4);
  } else if (bytes == 8) {
    std::memcpy(target, source, 8);
  } else {
    std::memcpy(target, source, bytes);
  }
}

int64_t element_bytes(const Binding& binding) {
  return static_cast<int64_t>(element_size(binding.input(0).dtype));
}

int axis_of(const Binding& binding) {
  return normalize_axis(binding.attributes().integer("axis", 0), binding.input(0).rank());
}

Kernel bind_gather(const Binding& binding) {
  const Lanes table(binding.input(0).shape, axis_of(binding));
  const int64_t bits = table.inner * bit_count(binding.input(0).dtype);
  if (bits == 0 || bits % 8 != 0) return {};
  const int64_t block = bits / 8;
  // A large block is several threads' work.
  const int64_t part_bytes = std::min(block, kMostBlockBytes);
  const int64_t parts = ceil_div(block, part_bytes);
  const auto run = [=, indices = Indices(binding),
                    count = binding.input(kIndices).size()](const Frame& frame) {
    frame.threads.for_ranges(
        table.outer * count * parts, part_bytes / 4 + kIndexCost, [&](int64_t begin, int64_t end) {
          int64_t item = begin / parts;
          int64_t outer = item / count;
          int64_t position = item % count;
          for (int64_t task = begin, first = begin % parts * part_bytes; task < end; ++task) {
            const int64_t row = outer * table.length + indices.read(frame, position, table.length);
            copy_block(frame.input(0) + row * block + first, frame.output() + item * block + first,
                       std::min(part_bytes, block - first));
            first += part_bytes;
            if (first < block) continue;
            first = 0;
            ++item;
            if (++position == count) {
              position = 0;
              ++outer;
            }
          }
        });
  };
  return {.name = "gather", .run = run, .unaligned = inputs_at(0)};
}

// Pairs each index of GatherElements or ScatterElements with the data element that it names.
class ElementAddresses {
 public:
  explicit ElementAddresses(const Binding& binding)
      : indices_(binding),
        lanes_(binding.input(0).shape, axis_of(binding)),
        walk_(walk_beside_axis(binding)) {}

  int64_t count() const { return walk_.size(); }
  static int64_t block() { return 1; }

  template <typename Visit>
  void visit(const Frame& frame, int64_t begin, int64_t end, const Visit& pair) const {
    walk_.visit(begin, end, [&](int64_t first, const Walk::Offsets& offsets, int64_t length) {
      for (int64_t item = 0; item < length; ++item) {
        const int64_t index = indices_.read(frame, first + item, lanes_.length);
        pair(first + item, offsets[0] + item * walk_.steps()[0] + index * lanes_.inner);
      }
    });
  }

 private:
  static Walk walk_beside_axis(const Binding& binding) {
    Integers strides = strides_of(binding.input(0).shape);
    strides[axis_of(binding)] = 0;
    return {binding.input(kIndices).shape, {strides}};
  }

  Indices indices_;
  Lanes lanes_;
  Walk walk_;
};

// Pairs each index tuple of GatherND or ScatterND with the block of data that it names.
class TupleAddresses {
 public:
  explicit TupleAddresses(const Binding& binding) : indices_(binding) {
    const Operand& data = binding.input(0);
    const Operand& tuples = binding.input(kIndices);
    const int64_t batch_rank =
        binding.node().is("GatherND") ? binding.attributes().integer("batch_dims", 0) : 0;
    sizes_.assign(data.shape.begin() + batch_rank, data.shape.begin() + batch_rank + tuples.shape.back());
    count_ = element_count(tuples.shape, 0, tuples.rank() - 1);
    tuples_per_batch_ = element_count(tuples.shape, batch_rank, tuples.rank() - 1);
    block_ = element_count(data.shape, batch_rank + tuples.shape.back(), data.rank());
  }

  int64_t count() const { return count_; }
  int64_t block() const { return block_; }

  template <typename Visit>
  void visit(const Frame& frame, int64_t begin, int64_t end, const Visit& pair) const {
    int64_t position = begin * std::ssize(sizes_);
    for (int64_t tuple = begin; tuple < end; ++tuple) {
      int64_t address = tuples_per_batch_ == count_ ? 0 : tuple / tuples_per_batch_;
      for (const int64_t size : sizes_) address = address * size + indices_.read(frame, position++, size);
      pair(tuple, address);
    }
  }

 private:
  Indices indices_;
  Integers sizes_;
  int64_t count_;
  int64_t tuples_per_batch_;
  int64_t block_;
};

template <typename Addresses>
Kernel bind_addressed_gather(const Binding& binding) {
  const Addresses addresses(binding);
  const int64_t bytes = addresses.block() * element_bytes(binding);
  const auto run = [=](const Frame& frame) {
    frame.threads.for_ranges(addresses.count(), bytes / 4 + kIndexCost, [&](int64_t begin, int64_t end) {
      addresses.visit(frame, begin, end, [&](int64_t item, int64_t address) {
        copy_block(frame.input(0) + address * bytes, frame.output() + item * bytes, bytes);
      });
    });
  };
  return {.name = "gather", .run = run, .unaligned = inputs_at(0)};
}

// Updates are applied in order, on one thread, since several may name one place.
template <typename Addresses>
Kernel bind_scatter(const Binding& binding) {
  const Operand& data = binding.input(0);
  binding.expect_dtype(data.dtype, inputs_at(kUpdates));
  constexpr const char* kCombiners[] = {"", "Add", "Mul", "Max", "Min", ""};
  const int reduction =
      binding.attributes().choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  std::string_view combiner = kCombiners[reduction];
  if (data.dtype == DType::kBool && combiner == "Add") combiner = "Or";
  if (data.dtype == DType::kBool && combiner == "Mul") combiner = "And";
  const RowFunction combine = find_binary_row(combiner, {}, data.dtype).function;
  if (reduction != 0 && combine == nullptr) return {};

  const Addresses addresses(binding);
  const int64_t bytes = addresses.block() * element_bytes(binding);
  const auto run =
      [=, copy = StridedCopy({data.size()}, {{1}}, {{1}}, element_size(data.dtype))](const Frame& frame) {
        if (frame.input(0) != frame.output()) copy(frame.input(0), frame.output(), frame.threads);
        addresses.visit(frame, 0, addresses.count(), [&](int64_t item, int64_t address) {
          std::byte* target = frame.output() + address * bytes;
          const std::byte* update = frame.input(kUpdates) + item * bytes;
          if (combine == nullptr) return copy_block(update, target, bytes);
          const void* operands[] = {target, update};
          combine(operands, target, addresses.block(), {});
        });
      };
  const Values& inputs = binding.node().inputs;
  const bool is_read_once = inputs[0] != inputs[kIndices] && inputs[0] != inputs[kUpdates];
  return {.name = "scatter", .run = run, .overwritable = is_read_once ? inputs_at(0) : 0};
}

constexpr Entry kIndexingEntries[] = {
    {"Gather", bind_gather},
    {"GatherElements", bind_addressed_gather<ElementAddresses>},
    {"GatherND", bind_addressed_gather<TupleAddresses>},
    {"ScatterElements", bind_scatter<ElementAddresses>},
    {"ScatterND", bind_scatter<TupleAddresses>},
};

}  // namespace

Family indexing() { return kIndexingEntries; }

}  // namespace doppio::cpu::plain
