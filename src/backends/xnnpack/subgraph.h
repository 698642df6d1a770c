// One node as an XNNPACK subgraph. That API, unlike the operators' own, has barely changed between releases.
#pragma once

#include "backends/xnnpack/elementwise.h"
#include "runtime/kernel.h"

namespace doppio::xnnpack {

// XNNPACK's threads. They do not survive a fork.
class Pool {
 public:
  explicit Pool(int threads);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Null for one thread. Fails in the child of a fork.
  pthreadpool_t handle() const;

 private:
  pthreadpool_t handle_ = nullptr;
  int process_;
};

// After XNNPACK refuses anything, the rest is ignored and finish() declines the node.
class Subgraph {
 public:
  using Id = uint32_t;
  using Define = FunctionRef<xnn_status(xnn_subgraph_t, Bounds, Id result)>;

  Subgraph(const Binding& binding, std::shared_ptr<const Pool> pool);

  const Binding& binding() const { return binding_; }

  // One of the node's inputs, seen with `shape`.
  Id input(size_t index, const Shape& shape);

  // A constant input, as `arrange` copies it into a tensor of `shape`.
  Id constant(size_t index, const Shape& shape,
              FunctionRef<void(const float* source, float* target)> arrange);
  Id constant(size_t index);

  // Defines the operator that `define` does, then adds the residual if it is not XNN_INVALID_VALUE_ID, then
  // activates, into the node's output, which has `shape`.
  Kernel finish(const char* name, const Shape& shape, Define define, const Activation& activation = {},
                Id residual = XNN_INVALID_VALUE_ID);

  // The node's output is an activation of its first input.
  Kernel finish_activation(const Shape& shape, const Activation& activation);

 private:
  Id add_value(const Shape& shape, const void* data = nullptr, Id external = XNN_INVALID_VALUE_ID,
               uint32_t flags = 0);
  Id output(const Shape& shape);
  void attempt(FunctionRef<xnn_status()> step);
  Kernel create_kernel(const char* name);

  const Binding& binding_;
  std::shared_ptr<const Pool> pool_;
  std::unique_ptr<xnn_subgraph, decltype(&xnn_delete_subgraph)> handle_;
  std::vector<size_t> inputs_;
  std::vector<std::shared_ptr<const Tensor>> constants_;
  unsigned captured_ = 0;
  bool is_refused_ = false;
};

}  // namespace doppio::xnnpack
