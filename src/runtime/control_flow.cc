// If, Loop, Scan and SequenceMap. Each runs its subgraph's own program, which has its own plans.
#include <cstring>

#include "graph/subgraph.h"
#include "runtime/evaluate.h"
#include "runtime/program.h"

namespace doppio {
namespace {

int64_t only_element(const Tensor& tensor, const char* what) {
  if (!tensor || tensor.size() != 1) reject("{} must have one element, but is {}", what, describe(tensor));
  return tensor.to_integers().front();
}

// Calls `move(offset in the whole, offset in the slice, bytes)` for each run of one slice along `axis`.
void for_each_run(const Tensor& whole, int axis, int64_t position,
                  FunctionRef<void(size_t, size_t, size_t)> move) {
  if (whole.size() == 0) return;
  const size_t bytes = element_count(whole.shape(), axis + 1, whole.rank()) * element_size(whole.dtype());
  const int64_t runs = element_count(whole.shape(), 0, axis);
  for (int64_t run = 0; run < runs; ++run)
    move((run * whole.shape()[axis] + position) * bytes, run * bytes, bytes);
}

Tensor slice_of(const Tensor& whole, int axis, int64_t position) {
  Shape shape = whole.shape();
  shape.erase(shape.begin() + axis);
  const Tensor slice = Tensor::allocate(whole.dtype(), shape);
  for_each_run(whole, axis, position, [&](size_t in_whole, size_t in_slice, size_t bytes) {
    std::memcpy(slice.bytes() + in_slice, whole.bytes() + in_whole, bytes);
  });
  return slice.dtype() == DType::kString ? slice.clone() : slice;
}

// Collects one tensor from each iteration.
class Stack {
 public:
  explicit Stack(uint64_t memory_limit) : memory_limit_(memory_limit) {}

  void push(const Tensor& slice) {
    if (!slices_.empty() && (slice.dtype() != slices_[0].dtype() || slice.shape() != slices_[0].shape())) {
      reject("an output changed from {} to {} between iterations", describe(slices_[0]), describe(slice));
    }
    // Counting a tensor's overhead too stops an endless loop that yields empty ones.
    bytes_ += slice.footprint() + kBytesPerItem;
    check_memory(bytes_, memory_limit_, "the output of all iterations");
    slices_.push_back(slice);
  }

  // `expected` describes a slice, for when there is none. A size that is not known is then zero.
  Tensor join(int64_t new_axis, bool is_reversed, const Facts& expected) {
    if (is_reversed) std::reverse(slices_.begin(), slices_.end());
    Shape shape = slices_.empty() ? Shape() : slices_[0].shape();
    for (const Dim& dim : expected.shape.value_or(Dims())) shape.push_back(dim.is_known() ? dim.value() : 0);
    const int axis = normalize_axis(new_axis, std::ssize(shape) + 1);
    shape.insert(shape.begin() + axis, std::ssize(slices_));

    const Tensor whole = Tensor::allocate(slices_.empty() ? expected.dtype : slices_[0].dtype(), shape);
    for (int64_t position = 0; position < std::ssize(slices_); ++position) {
      for_each_run(whole, axis, position, [&](size_t in_whole, size_t in_slice, size_t bytes) {
        std::memcpy(whole.bytes() + in_whole, slices_[position].bytes() + in_slice, bytes);
      });
    }
    return whole.dtype() == DType::kString ? whole.clone() : whole;
  }

 private:
  uint64_t memory_limit_;
  uint64_t bytes_ = 0;
  Tensors slices_;
};

class ControlFlow {
 public:
  ControlFlow(const Program& program, Context& context, const Node& node, const Tensors& inputs)
      : program_(program), context_(context), node_(node), inputs_(inputs), own_(own_input_count(node)) {}

  Tensors run_if() const {
    const char* branch = only_element(inputs_[0], "the condition") != 0 ? "then_branch" : "else_branch";
    return call(branch, Tensors(inputs_.begin() + 1, inputs_.end()));
  }

  Tensors run_loop() const {
    const size_t carried = own_ - 2;
    const int64_t trips = inputs_[0] ? only_element(inputs_[0], "the trip count") : INT64_MAX;
    std::vector<Stack> stacks(std::max(node_.outputs.size(), carried) - carried, Stack(memory_limit()));

    Tensors arguments = inputs_;
    if (!inputs_[1]) arguments[1] = Tensor::scalar(1, DType::kBool);
    int64_t trip = 0;
    for (; trip < trips && only_element(arguments[1], "the condition") != 0; ++trip) {
      arguments[0] = Tensor::from(Integers{trip}, {});
      const Tensors results = call("body", arguments);
      std::copy_n(results.begin(), 1 + carried, arguments.begin() + 1);
      for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(results[1 + carried + index]);
    }

    std::vector<Facts> expected(1 + carried + stacks.size());
    if (trip == 0 && !stacks.empty()) {
      arguments[0] = Tensor::from(Integers{trip}, {});
      expected = infer_body(node_, facts_of(arguments));
    }
    Tensors outputs(arguments.begin() + 2, arguments.begin() + static_cast<ptrdiff_t>(own_));
    for (size_t index = 0; index < stacks.size(); ++index)
      outputs.push_back(stacks[index].join(0, false, expected[1 + carried + index]));
    return outputs;
  }

  Tensors run_scan() const {
    const ScanLayout layout = ScanLayout::of(node_);
    const size_t states = layout.state_count;
    const auto axis_of = [&](size_t index) {
      return normalize_axis(layout.input_axes[index - states], tensor_at(index).rank());
    };
    const int64_t length = tensor_at(states).shape()[axis_of(states)];
    for (size_t index = states; index < own_; ++index) {
      unify(tensor_at(index).shape()[axis_of(index)], length, "the lengths of the scanned inputs");
    }

    std::vector<Stack> stacks(layout.output_axes.size(), Stack(memory_limit()));
    Tensors arguments = inputs_;
    for (int64_t step = 0; step < length; ++step) {
      for (size_t index = states; index < own_; ++index) {
        const int64_t position = layout.input_directions[index - states] != 0 ? length - 1 - step : step;
        arguments[index] = slice_of(inputs_[index], axis_of(index), position);
      }
      const Tensors results = call("body", arguments);
      std::copy_n(results.begin(), states, arguments.begin());
      for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(results[states + index]);
    }

    std::vector<Facts> expected(states + stacks.size());
    if (length == 0) {
      std::vector<Facts> facts = facts_of(inputs_);
      for (size_t index = states; index < own_; ++index) {
        facts[index].constant = {};
        facts[index].shape->erase(facts[index].shape->begin() + axis_of(index));
      }
      expected = infer_body(node_, facts);
    }
    arguments.resize(states);
    for (size_t index = 0; index < stacks.size(); ++index) {
      arguments.push_back(stacks[index].join(layout.output_axes[index], layout.output_directions[index] != 0,
                                             expected[states + index]));
    }
    return arguments;
  }

  Tensors run_sequence_map() const {
    const int64_t length = std::ssize(tensor_at(0).items());
    Tensors mapped(node_.outputs.size(), Tensor::sequence({}));
    Tensors arguments = inputs_;
    for (int64_t item = 0; item < length; ++item) {
      for (size_t index = 0; index < own_; ++index) {
        if (tensor_at(index).dtype() != DType::kSequence) continue;
        unify(inputs_[index].size(), length, "the lengths of the sequences");
        arguments[index] = inputs_[index].items()[item];
      }
      const Tensors results = call("body", arguments);
      for (size_t index = 0; index < mapped.size(); ++index) {
        mapped[index] = mapped[index].appended(results[index]);
        check_memory(mapped[index].footprint(), memory_limit(), "the output of all iterations");
      }
    }
    return mapped;
  }

 private:
  const Tensor& tensor_at(size_t index) const {
    if (!inputs_[index]) reject("input {} cannot be omitted", index);
    return inputs_[index];
  }

  Tensors call(const char* subgraph, const Tensors& arguments) const {
    context_.poll();
    const Program& program = program_.subprogram(node_.attributes.graph(subgraph));
    Tensors results(program.graph().outputs().size());
    program.run(context_, arguments, results);
    return results;
  }

  uint64_t memory_limit() const { return program_.environment().options().memory_limit; }

  const Program& program_;
  Context& context_;
  const Node& node_;
  const Tensors& inputs_;
  size_t own_;
};

}  // namespace

Tensors run_control_flow(const Program& program, Context& context, const Node& node, const Tensors& inputs) {
  // Inside a subgraph, the passes leave a malformed node for the run to report.
  infer(node, std::vector<const Facts*>(node.inputs.begin(), node.inputs.end()));
  try {
    const ControlFlow flow(program, context, node, inputs);
    Tensors results = node.is("If")     ? flow.run_if()
                      : node.is("Loop") ? flow.run_loop()
                      : node.is("Scan") ? flow.run_scan()
                                        : flow.run_sequence_map();
    results.resize(node.outputs.size());
    return results;
  } catch (const Error& error) {
    rethrow_at(error, node, {});
  }
}

}  // namespace doppio
