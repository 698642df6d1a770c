// A kernel is an operator bound to sizes: the work that depends only on shapes and weights is done once,
// when a plan is made, and what is left runs without allocating.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "core/function_ref.h"
#include "core/threads.h"
#include "graph/schema.h"

namespace doppio {

class Stream;
class Tuning;
class WeightCache;
struct Transfer;

// Rows of `length` elements that lie `pitch` apart in a larger value, from element `offset` on.
struct Rows {
  int64_t offset = 0;
  int64_t length = 0;  // Zero if there are none.
  int64_t pitch = 0;
};

// An input or output, as a plan knows it.
struct Operand {
  DType dtype = DType::kUndefined;  // Undefined if omitted.
  Shape shape = {};
  Tensor constant = {};    // In host memory and maybe unaligned. Never null for one of the shape_inputs.
  bool is_weight = false;  // Whether `constant` belongs to the model, and not just to this plan.
  Rows cut_from = {};      // Where it can be read in place, if a Slice made it; see Kernel::strided.

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  size_t byte_count() const { return doppio::byte_count(dtype, shape); }
};

// What a back end binds a kernel to. The shape rule has accepted the shapes, but nothing has checked that
// the dtypes agree. Some output has elements; inputs may have none. It lives only during the call.
class Binding {
 public:
  // With `unverified`, the caller verifies the arrays that pack_floats() takes from an engine and lists
  // there.
  Binding(const Node& node, std::span<const Operand> inputs, std::span<const Operand> outputs,
          const Threads& threads, WeightCache& weights, Tuning& tuning, Tensors* unverified = nullptr)
      : node_(node),
        inputs_(inputs),
        outputs_(outputs),
        threads_(threads),
        weights_(weights),
        tuning_(tuning),
        unverified_(unverified) {}

  // The same node with other operands, for a kernel that wraps another.
  Binding with(std::span<const Operand> inputs, std::span<const Operand> outputs) const {
    Binding other = *this;
    other.inputs_ = inputs;
    other.outputs_ = outputs;
    return other;
  }

  // Which of a back end's ways to run the node is wanted. Variant 0 is its best guess, and says how many
  // there are; `doppio build` times them all. Any other may be declined.
  int variant() const { return variant_; }
  Binding as_variant(int variant) const {
    Binding other = *this;
    other.variant_ = variant;
    return other;
  }
  Tuning& tuning() const { return tuning_; }

  const Tensors& unverified() const { return *unverified_; }
  const Node& node() const { return node_; }
  const Attributes& attributes() const { return node_.attributes; }
  const Threads& threads() const { return threads_; }
  std::span<const Operand> inputs() const { return inputs_; }
  std::span<const Operand> outputs() const { return outputs_; }

  bool has(size_t index) const { return index < inputs_.size() && inputs_[index].dtype != DType::kUndefined; }
  const Operand& input(size_t index) const;  // Rejects an omitted one.
  const Operand& output(size_t index = 0) const { return outputs_[index]; }

  // Whether every input and output has this dtype.
  bool is_all(DType dtype) const;

  // Rejects the node unless those inputs in the mask that are present have this dtype.
  void expect_dtype(DType dtype, unsigned input_mask = ~0U) const;

  // What `make` derives from constant input `index`. For a weight it is made once and shared by every plan
  // that names the same `layout`, and the source's mapped pages are then dropped.
  template <typename T>
  std::shared_ptr<const T> pack(size_t index, std::string_view layout,
                                FunctionRef<std::shared_ptr<const void>()> make) const {
    return std::static_pointer_cast<const T>(pack_erased(index, layout, make));
  }

  // The same for a plain array, which `fill` writes. An engine stores these, and maps them in later runs.
  std::shared_ptr<const float> pack_floats(size_t index, std::string_view layout, int64_t count,
                                           FunctionRef<void(float*)> fill) const;

 private:
  std::shared_ptr<const void> pack_erased(size_t index, std::string_view layout,
                                          FunctionRef<std::shared_ptr<const void>()> make) const;

  const Node& node_;
  std::span<const Operand> inputs_;
  std::span<const Operand> outputs_;
  const Threads& threads_;
  WeightCache& weights_;
  Tuning& tuning_;
  Tensors* unverified_;
  int variant_ = 0;
};

// The memory of one call of a kernel, on its back end's device. Every output is there, even an unread one.
struct Frame {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;  // Kernel::scratch_bytes of it, uninitialised and aligned to 64 (on a device, 256).
  const Threads& threads;
  Stream* stream;  // The back end's own, if it makes any.

  // Null if omitted.
  template <typename T = std::byte>
  const T* input(size_t index) const {
    return index < inputs.size() ? static_cast<const T*>(inputs[index]) : nullptr;
  }

  // An input that the operator updates.
  std::byte* state(size_t index) const { return static_cast<std::byte*>(inputs[index]); }

  template <typename T = std::byte>
  T* output(size_t index = 0) const {
    return index < outputs.size() ? static_cast<T*>(outputs[index]) : nullptr;
  }
};

// Empty if the back end declines the node. Several threads may call `run` at once.
struct Kernel {
  const char* name = "";
  std::function<void(const Frame&)> run = nullptr;
  size_t scratch_bytes = 0;

  // Masks of inputs, from inputs_at().
  unsigned captured = 0;      // Constants that were read while binding; the frame has null for them.
  unsigned overwritable = 0;  // Output 0 may share memory with any one of these that has its size.
  unsigned unaligned = 0;     // Read bytewise, so a mapped weight is used in place, never copied to align it.
  unsigned strided = 0;       // Read through Operand::cut_from, so the frame has the larger value.
  unsigned rounded = 0;       // Rounded to bfloat16 before any use. It can be bound again to have them so.

  bool can_round_output = false;  // Whether it can be bound again with an output of bfloat16.

  int variants = 1;
  bool is_size_specific = false;  // Whether this variant's number means something else at other sizes.

  // Whether Backend::fuse() may merge it with its neighbours. It has one output, and may have no `run`.
  bool is_fusible = false;

  // The weights that it streams from the host, in order.
  std::vector<std::shared_ptr<const Transfer>> transfers = {};

  // Outputs that it also writes rightly, and sooner, if a caller gives them an input's memory.
  struct Update {
    size_t input;
    size_t output;
  };
  std::vector<Update> updates_in_place = {};

  bool is_reference = false;  // Whether it is written to be plainly right, and not to be fast.

  explicit operator bool() const { return run != nullptr || is_fusible; }
};

// What a kDynamic operator runs on: real tensors, aligned, and null where omitted. The inputs are shared and
// must not be changed, but may be returned.
struct DynamicCall {
  const Node& node;
  const Tensors& inputs;
  const Threads& threads;
  uint64_t memory_limit;

  const Attributes& attributes() const { return node.attributes; }
  bool has(size_t index) const { return index < inputs.size() && inputs[index]; }
  const Tensor& input(size_t index) const;  // Rejects an omitted one.

  // Tensor::allocate, within the limit.
  Tensor allocate(DType dtype, Shape shape) const;
};

// Returns at least as many tensors as the node has outputs.
using DynamicKernel = Tensors (*)(const DynamicCall&);

// Fails, naming `what`, if `bytes` is past the model's memory limit.
void check_memory(uint64_t bytes, uint64_t limit, std::string_view what);

// Moving a tensor's elements moves only the handles of strings, which still belong to their source. This
// copies them, within the limit. Any other tensor is returned as it is.
Tensor own_strings(const Tensor& tensor, uint64_t memory_limit);

}  // namespace doppio
