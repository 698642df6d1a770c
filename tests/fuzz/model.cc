// Fuzzes loading an ONNX model and running it, with the tuned kernels and with the plain ones.
#include <doppio/media.h>

#include <vector>

#include "results.h"
#include "scratch_file.h"

namespace {

// Small enough that a valid model is quick, too.
constexpr uint64_t kMemoryLimit = 1 << 20;
constexpr double kMostInputElements = 1 << 14;
constexpr int kMostPolls = 300;
constexpr int64_t kDynamicSize = 2;

// Zeros are valid indices and masks; floats vary, so that data-dependent operators have something to find.
doppio_tensor* make_input(const doppio_port& port) {
  doppio_tensor* tensor = nullptr;
  if (port.dtype == DOPPIO_SEQUENCE)
    return succeeded(doppio_tensor_create_sequence(nullptr, 0, &tensor)) ? tensor : nullptr;
  std::vector<int64_t> shape;
  double count = 1;
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    count *= static_cast<double>(shape.emplace_back(port.shape[axis] < 0 ? kDynamicSize : port.shape[axis]));
  }
  const doppio_dtype dtype = port.dtype == DOPPIO_UNDEFINED ? DOPPIO_FLOAT32 : port.dtype;
  if (count > kMostInputElements ||
      !succeeded(doppio_tensor_create(dtype, shape.data(), shape.size(), &tensor)))
    return nullptr;
  for (size_t index = 0; dtype == DOPPIO_FLOAT32 && index < doppio_tensor_element_count(tensor); ++index) {
    static_cast<float*>(doppio_tensor_data(tensor))[index] = static_cast<float>(index * 7 % 11) / 4 - 1;
  }
  return tensor;
}

void run(const doppio_model* model) {
  std::vector<doppio_input> inputs;
  for (size_t index = 0; index < doppio_model_input_count(model); ++index) {
    const doppio_port& port = *doppio_model_input(model, index);
    if (port.is_optional != 0) continue;
    if (const doppio_tensor* tensor = make_input(port)) inputs.push_back({port.name, tensor});
  }

  int polls = 0;
  doppio_run_options options{};
  options.struct_size = sizeof options;
  options.cancelled = [](void* count) { return static_cast<int>(++*static_cast<int*>(count) > kMostPolls); };
  options.user = &polls;
  std::vector<doppio_tensor*> outputs(doppio_model_output_count(model));
  if (succeeded(
          doppio_model_run(model, inputs.data(), inputs.size(), outputs.data(), outputs.size(), &options))) {
    for (doppio_tensor* output : outputs) read_and_release(output);
  }
  for (const doppio_input& input : inputs) doppio_tensor_release(const_cast<doppio_tensor*>(input.tensor));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("model.onnx");
  const char* path = file.holding(data, size);
  for (const int reference : {0, 1}) {
    doppio_model_options options{};
    options.struct_size = sizeof options;
    options.threads = 1;
    options.reference = reference;
    options.memory_limit = kMemoryLimit;
    doppio_model* model = nullptr;
    if (!succeeded(doppio_model_load(path, &options, &model))) break;
    run(model);
    doppio_model_release(model);
  }
  doppio_preprocessor* files = nullptr;  // It reads those that the model carries.
  if (succeeded(doppio_preprocessor_load(path, nullptr, &files))) doppio_preprocessor_release(files);
  return 0;
}
