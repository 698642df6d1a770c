#include "backends/cuda/cudnn.h"

#include "core/memory.h"
#include "core/trace.h"
#include "runtime/tuning.h"

namespace doppio::cuda::cudnn {
namespace {

constexpr int64_t kTensorAlignment = 16;
constexpr size_t kMostWorkspace = 256 * kMebibyte;
constexpr int64_t kMostEngines = 64;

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

Descriptor describe_tensor(Uid uid, DType dtype, const Shape& shape, const Integers& strides,
                           int64_t alignment) {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  if (dtype == DType::kFloat16) type = CUDNN_DATA_HALF;
  if (dtype == DType::kBfloat16) type = CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment);
}

bool is_acceptable(const Descriptor& configuration, const Wish& wish) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t engine_handle = engine.handle();
  if (configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine_handle) == 0)
    return false;

  cudnnBackendBehaviorNote_t behaviors[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
  const int64_t behavior_count =
      engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::ssize(behaviors), behaviors);
  if (!wish.may_compile &&
      std::count(behaviors, behaviors + behavior_count, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0)
    return false;

  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  const int64_t note_count =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes);
  return std::none_of(notes, notes + note_count, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_FFT ||
           (wish.is_strict && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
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

Descriptor start_plan(cudnnHandle_t handle) {
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
}

int64_t workspace_of(const Descriptor& execution) {
  int64_t bytes = 0;
  execution.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
  return bytes;
}

std::optional<Descriptor> choose_engine(cudnnHandle_t handle, const Wish& wish,
                                        FunctionRef<void(Graph&)> describe) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  try {
    Graph operations;
    describe(operations);
    graph.refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.operations());
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle).finish();
  } catch (const Error& error) {
    trace("{}", error.what());
    return std::nullopt;
  }

  int skipped = 0;
  for (const Descriptor& configuration : suggest_engines(graph)) {
    if (!is_acceptable(configuration, wish) || skipped++ < wish.suggestion) continue;
    Descriptor execution = start_plan(handle);
    if (execution.refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration}).keep(graph).try_finish() &&
        static_cast<size_t>(workspace_of(execution)) <= kMostWorkspace) {
      return execution;
    }
    if (wish.suggestion > 0) break;
  }
  return std::nullopt;
}

// As text, with any code that was compiled for it. Empty if it cannot be saved.
std::string save(const Descriptor& execution) {
  constexpr auto kName = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  int64_t size = 0;
  if (cudnnBackendGetAttribute(execution.handle(), kName, CUDNN_TYPE_CHAR, 0, &size, nullptr) !=
      CUDNN_STATUS_SUCCESS)
    return {};
  std::string saved(size, '\0');
  return execution.get(kName, CUDNN_TYPE_CHAR, size, saved.data()) != 0 ? saved : std::string();
}

std::optional<Descriptor> restore(cudnnHandle_t handle, const std::string& saved) {
  if (saved.empty()) return std::nullopt;
  Descriptor execution = start_plan(handle);
  const cudnnStatus_t status =
      cudnnBackendSetAttribute(execution.handle(), CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION,
                               CUDNN_TYPE_CHAR, std::ssize(saved), saved.data());
  if (status == CUDNN_STATUS_SUCCESS && execution.try_finish()) return execution;
  trace("cuDNN does not take back a plan that it saved");
  return std::nullopt;
}

}  // namespace

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail(Fault::kDevice, "cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

Descriptor Graph::stored(Uid uid, DType dtype, const Shape& shape, const Integers& strides,
                         bool is_by_value) {
  return describe_tensor(uid, dtype, shape, strides, kTensorAlignment)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, is_by_value)
      .finish();
}

Descriptor Graph::passing(const Shape& shape, const Integers& strides, DType dtype) {
  return describe_tensor(next_passing_++, dtype, shape, strides, kTensorAlignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
      .finish();
}

Descriptor Graph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& inputs,
                            const Descriptor& result) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                  .finish();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function});
  operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {inputs[0]});
  if (inputs.size() > 1) operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {inputs[1]});
  add(operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result}).finish());
  return result;
}

Descriptor Graph::reduce(cudnnReduceTensorOp_t mode, const Descriptor& input, const Descriptor& result) {
  const Descriptor function =
      Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finish();
  add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .refer(CUDNN_ATTR_OPERATION_REDUCTION_DESC, {function})
          .refer(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, {input})
          .refer(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {result})
          .finish());
  return result;
}

Descriptor Graph::multiply(const Descriptor& left, const Descriptor& right, const Descriptor& result) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                  .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                  .finish();
  add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .refer(CUDNN_ATTR_OPERATION_MATMUL_DESC, {function})
          .refer(CUDNN_ATTR_OPERATION_MATMUL_ADESC, {left})
          .refer(CUDNN_ATTR_OPERATION_MATMUL_BDESC, {right})
          .refer(CUDNN_ATTR_OPERATION_MATMUL_CDESC, {result})
          .finish());
  return result;
}

Plan::Plan(Descriptor execution, CUcontext context)
    : execution_(std::move(execution)), context_(context), workspace_bytes_(workspace_of(execution_)) {}

std::shared_ptr<const Plan> Plan::find(const Target& target, Tuning& tuning, const std::string& key,
                                       const Wish& wish, FunctionRef<void(Graph&)> describe) {
  const std::string name = text("cuDNN {} #{}", key, wish.suggestion);
  const std::lock_guard lock(target.cudnn.mutex);
  std::erase_if(target.cudnn.plans, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const void>& known = target.cudnn.plans[name];
  if (const auto plan = known.lock()) return std::static_pointer_cast<const Plan>(plan);

  cudnnHandle_t handle = handle_in(target.cudnn.handle, target.gpu.context(), nullptr);
  std::optional<Descriptor> execution = restore(handle, tuning.find_program(name));
  if (!execution) execution = choose_engine(handle, wish, describe);
  if (!execution) return nullptr;
  if (wish.may_compile && tuning.is_timing()) tuning.keep_program(name, save(*execution));
  auto plan = std::make_shared<const Plan>(*execution, target.gpu.context());
  known = plan;
  return plan;
}

void Plan::run(const Frame& frame, std::initializer_list<const void*> addresses) const {
  constexpr size_t kMostTensors = 8;
  std::array<Uid, kMostTensors> uids = {};
  std::array<const void*, kMostTensors> pointers = {};
  size_t count = 0;
  Uid uid = 0;
  for (const void* address : addresses) {
    uids.at(count) = ++uid;
    pointers[count] = address;
    count += address != nullptr ? 1 : 0;
  }

  Descriptor operands(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, uids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, frame.scratch)
      .finish();
  CudaStream& stream = CudaStream::of(frame);
  cudnnHandle_t handle = handle_in(stream.cudnn(), context_, stream.handle());
  const std::lock_guard lock(mutex_);
  check(cudnnBackendExecute(handle, execution_.handle(), operands.handle()), "run");
}

}  // namespace doppio::cuda::cudnn

std::string doppio::cuda::describe_cudnn() { return text("cuDNN {}", cudnnGetVersion()); }
