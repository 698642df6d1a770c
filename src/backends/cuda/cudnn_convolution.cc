// Convolution through cuDNN's graph API. The graph is
//
//   convolution [-> add the residual] [-> add the bias] [-> ReLU]
//
// if a precompiled engine takes it, and otherwise the convolution alone, followed by our own kernel.
#include <cudnn.h>

#include "backends/cuda/convolution.h"
#include "core/trace.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kTensorAlignment = 256;
constexpr int64_t kMostWorkspace = int64_t{256} << 20;
constexpr int64_t kMostEngines = 64;

// How the graph names its tensors. The sums between its operations are never stored.
enum Uid : int64_t { kInput = 1, kWeight, kOutput, kBias, kResidual, kFirstSum };

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail(Fault::kDevice, "cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

// Creates the handle in `slot` if it is empty.
cudnnHandle_t handle_in(std::shared_ptr<void>& slot, CUcontext context, CUstream stream) {
  if (!slot) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "start");
    slot.reset(handle, [context](cudnnHandle_t created) {
      const ContextScope scope(context);
      cudnnDestroy(created);
    });
    check(cudnnSetStream(handle, stream), "start");
  }
  return static_cast<cudnnHandle_t>(slot.get());
}

// Copies share one descriptor, which keeps alive those that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    check(cudnnBackendCreateDescriptor(type, &state_->handle), "describe a convolution");
  }

  cudnnBackendDescriptor_t handle() const { return state_->handle; }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                  const void* values) {
    check(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values),
          "describe a convolution");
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
    check(cudnnBackendFinalize(handle()), "describe a convolution");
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

// Lists the graph's operations.
class Operations {
 public:
  Operations(const Convolution& convolution, const Epilogue& epilogue)
      : convolution_(convolution),
        remaining_(1 + int{epilogue.has_residual} + int{epilogue.has_bias} + int{epilogue.is_relu()}) {
    Descriptor sum = convolve();
    if (epilogue.has_residual) sum = pointwise(CUDNN_POINTWISE_ADD, {sum, tensor(kResidual, output_shape())});
    if (epilogue.has_bias)
      sum = pointwise(CUDNN_POINTWISE_ADD, {sum, tensor(kBias, {1, convolution.outputs(), 1, 1})});
    if (epilogue.is_relu()) pointwise(CUDNN_POINTWISE_RELU_FWD, {sum});
  }

  const std::vector<Descriptor>& list() const { return list_; }

 private:
  Shape output_shape() const {
    return {convolution_.images, convolution_.outputs(), convolution_.height.output.value,
            convolution_.width.output.value};
  }

  // cuDNN names the axes in channels-first order, whatever their strides.
  Descriptor tensor(int64_t uid, const Shape& shape) const {
    const bool is_virtual = uid >= kFirstSum;
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    if (!is_virtual && convolution_.dtype == DType::kFloat16) type = CUDNN_DATA_HALF;
    if (!is_virtual && convolution_.dtype == DType::kBfloat16) type = CUDNN_DATA_BFLOAT16;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]})
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kTensorAlignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finish();
  }

  Descriptor next_result() {
    --remaining_;
    return tensor(remaining_ == 0 ? int64_t{kOutput} : kFirstSum + remaining_, output_shape());
  }

  Descriptor convolve() {
    const WindowAxis& height = convolution_.height;
    const WindowAxis& width = convolution_.width;
    const Descriptor window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {height.pad_begin, width.pad_begin})
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {height.pad_end, width.pad_end})
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {height.dilation, width.dilation})
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {height.stride, width.stride})
            .finish();
    const Descriptor input =
        tensor(kInput, {convolution_.images, convolution_.inputs(), height.input, width.input});
    const Descriptor weight =
        tensor(kWeight, {convolution_.outputs(), convolution_.group_inputs, height.kernel, width.kernel});
    const Descriptor result = next_result();
    list_.push_back(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                        .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {input})
                        .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {weight})
                        .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
                        .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window})
                        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
                        .finish());
    return result;
  }

  Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& inputs) {
    const Descriptor function =
        Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .finish();
    const Descriptor result = next_result();
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function});
    operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {inputs[0]});
    if (inputs.size() > 1) operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {inputs[1]});
    list_.push_back(operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result}).finish());
    return result;
  }

  const Convolution& convolution_;
  int remaining_;
  std::vector<Descriptor> list_;
};

// Whether an engine computes as precisely as was asked, repeatably, and starts at once.
bool is_acceptable(const Descriptor& configuration, bool is_strict_float) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t engine_handle = engine.handle();
  if (configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine_handle) == 0)
    return false;

  cudnnBackendBehaviorNote_t behaviors[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
  const int64_t behavior_count =
      engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::ssize(behaviors), behaviors);
  if (std::count(behaviors, behaviors + behavior_count, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0)
    return false;

  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  const int64_t note_count =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes);
  return std::none_of(notes, notes + note_count, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_FFT ||
           (is_strict_float && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  });
}

// The engine configurations that cuDNN suggests, best first.
std::vector<Descriptor> suggest_engines(const Descriptor& graph) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph});
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  if (!heuristic.try_finish()) return {};

  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t index = 0; index < kMostEngines; ++index) {
    handles.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle());
  }
  const int64_t count = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                      kMostEngines, handles.data());
  return {configurations.begin(), configurations.begin() + count};
}

struct Plan {
  Descriptor graph;
  Descriptor execution;
  int64_t workspace_bytes;
  Epilogue fused;
  mutable std::mutex mutex = {};  // Not every engine can be queued from two threads at once.
};

std::shared_ptr<const Plan> make_plan(const Target& target, const Convolution& convolution,
                                      const Epilogue& fused) {
  cudnnHandle_t handle = handle_in(target.cudnn.handle, target.gpu.context(), nullptr);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  try {
    graph.refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, Operations(convolution, fused).list());
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle).finish();
  } catch (const Error& error) {
    trace("{}", error.what());
    return nullptr;
  }

  const bool is_strict_float = convolution.dtype == DType::kFloat32 && !target.allows_tf32;
  for (const Descriptor& configuration : suggest_engines(graph)) {
    if (!is_acceptable(configuration, is_strict_float)) continue;
    Descriptor execution(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
    if (!execution.refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration}).try_finish()) continue;

    int64_t workspace = 0;
    if (execution.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace) == 0)
      continue;
    if (workspace <= kMostWorkspace)
      return std::shared_ptr<const Plan>(new Plan{graph, execution, workspace, fused});
  }
  return nullptr;
}

std::shared_ptr<const Plan> find_plan(const Target& target, const Convolution& convolution,
                                      const Epilogue& epilogue) {
  const bool can_fuse = epilogue.is_relu() || epilogue.activation.kind == Activation::Kind::kNone;
  const Epilogue fused = can_fuse ? epilogue : Epilogue();
  Integers key = {
      static_cast<int>(convolution.dtype), convolution.images, convolution.groups, convolution.group_inputs,
      convolution.group_outputs,           fused.has_bias,     fused.has_residual, fused.is_relu()};
  for (const WindowAxis& axis : {convolution.height, convolution.width}) {
    key.insert(key.end(),
               {axis.input, axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end});
  }

  const std::lock_guard lock(target.cudnn.mutex);
  std::erase_if(target.cudnn.plans, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const void>& known = target.cudnn.plans[key];
  auto plan = std::static_pointer_cast<const Plan>(known.lock());
  if (!plan && !fused.is_empty()) plan = make_plan(target, convolution, fused);
  if (!plan) plan = make_plan(target, convolution, {});
  known = plan;
  return plan;
}

void execute(const Plan& plan, cudnnHandle_t handle, const Frame& frame, const void* weight) {
  std::array<int64_t, kResidual> uids = {};
  std::array<const void*, kResidual> pointers = {};
  size_t count = 0;
  const auto add = [&](Uid uid, const void* pointer) {
    uids[count] = uid;
    pointers[count++] = pointer;
  };
  add(kInput, frame.input(0));
  add(kWeight, weight);
  add(kOutput, frame.output());
  if (plan.fused.has_bias) add(kBias, frame.input(Epilogue::kBias));
  if (plan.fused.has_residual) add(kResidual, frame.input(Epilogue::kResidual));

  Descriptor operands(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, uids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, frame.scratch)
      .finish();
  const std::lock_guard lock(plan.mutex);
  check(cudnnBackendExecute(handle, plan.execution.handle(), operands.handle()), "convolve");
}

}  // namespace

Kernel bind_cudnn_convolution(const Target& target, const Binding& binding, const Convolution& convolution) {
  const Epilogue epilogue = Epilogue::of(binding);
  const std::shared_ptr<const Plan> plan = find_plan(target, convolution, epilogue);
  if (!plan) return {};

  const auto weight =
      convolution.upload_rows(target.gpu, binding, convolution.taps() * convolution.group_inputs);
  const auto run = [plan, weight, context = target.gpu.context()](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    execute(*plan, handle_in(stream.cudnn(), context, stream.handle()), frame, weight.get());
  };
  const bool is_fused = !plan->fused.is_empty();
  return append_epilogue(target, binding, is_fused ? Epilogue() : epilogue,
                         {.name = is_fused ? "cudnn fused" : "cudnn",
                          .run = run,
                          .scratch_bytes = static_cast<size_t>(plan->workspace_bytes),
                          .captured = inputs_at(1)});
}

}  // namespace doppio::cuda
