// cuDNN's graph API: describing a few operations, and running an engine that takes them all.
#pragma once

#include <cudnn.h>

#include "backends/cuda/bindings.h"

namespace doppio::cuda::cudnn {

void check(cudnnStatus_t status, const char* action);

// Copies share one descriptor, which keeps alive those that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    check(cudnnBackendCreateDescriptor(type, &state_->handle), "describe an operation");
  }

  cudnnBackendDescriptor_t handle() const { return state_->handle; }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                  const void* values) {
    check(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values),
          "describe an operation");
    return *this;
  }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, &value);
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const Integers& values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }

  Descriptor& refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& other : others) {
      handles.push_back(other.handle());
      state_->referred.push_back(other.state_);
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.size(), handles.data());
  }

  Descriptor& keep(const Descriptor& other) {
    state_->referred.push_back(other.state_);
    return *this;
  }

  // Returns how many values it wrote.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
              void* values) const {
    int64_t count = 0;
    const cudnnStatus_t status = cudnnBackendGetAttribute(handle(), name, type, room, &count, values);
    return status == CUDNN_STATUS_SUCCESS ? std::min(count, room) : 0;
  }

  // False if cuDNN does not support what was described.
  bool try_finish() { return cudnnBackendFinalize(handle()) == CUDNN_STATUS_SUCCESS; }

  Descriptor& finish() {
    check(cudnnBackendFinalize(handle()), "describe an operation");
    return *this;
  }

 private:
  struct State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() {
      if (handle != nullptr) cudnnBackendDestroyDescriptor(handle);
    }

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<std::shared_ptr<State>> referred;
  };

  std::shared_ptr<State> state_;
};

// How a graph names the tensors that are in memory: 1, 2 and so on.
using Uid = int64_t;

class Graph {
 public:
  // In memory or, with `is_by_value`, on the host.
  static Descriptor stored(Uid uid, DType dtype, const Shape& shape, const Integers& strides,
                           bool is_by_value = false);

  // Between two operations, and never stored.
  Descriptor passing(const Shape& shape, const Integers& strides, DType dtype = DType::kFloat32);

  // Each gives back `result`.
  Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& inputs,
                       const Descriptor& result);
  Descriptor reduce(cudnnReduceTensorOp_t mode, const Descriptor& input, const Descriptor& result);
  Descriptor multiply(const Descriptor& left, const Descriptor& right, const Descriptor& result);

  void add(const Descriptor& operation) { operations_.push_back(operation); }
  const std::vector<Descriptor>& operations() const { return operations_; }

 private:
  static constexpr Uid kFirstPassing = 100;

  std::vector<Descriptor> operations_;
  Uid next_passing_ = kFirstPassing;
};

// Which of the engines that cuDNN suggests is wanted.
struct Wish {
  int suggestion = 0;        // Among those that are exact enough, and repeatable.
  bool is_strict = false;    // Whether tensor cores would round too much.
  bool may_compile = false;  // That takes up to a second.
};

class Plan {
 public:
  // `key` tells what `describe` makes from any other graph. Null if there is no such engine.
  static std::shared_ptr<const Plan> find(const Target& target, Tuning& tuning, const std::string& key,
                                          const Wish& wish, FunctionRef<void(Graph&)> describe);

  Plan(Descriptor execution, CUcontext context);

  size_t workspace_bytes() const { return static_cast<size_t>(workspace_bytes_); }

  // Tensor n + 1 is at addresses[n], which is null if the graph has none such. The workspace is the scratch.
  void run(const Frame& frame, std::initializer_list<const void*> addresses) const;

 private:
  Descriptor execution_;
  CUcontext context_;
  int64_t workspace_bytes_ = 0;
  mutable std::mutex mutex_;  // Not every engine can be queued from two threads at once.
};

}  // namespace doppio::cuda::cudnn
