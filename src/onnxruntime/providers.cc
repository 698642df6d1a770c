// Execution providers, as doppio's devices.
#include <charconv>

#include "onnxruntime/entry.h"
#include "onnxruntime/options.h"

namespace doppio::ort {
namespace {

// The members that OrtCUDAProviderOptions starts with.
struct CudaStruct {
  int device_id;
  int convolution_search;
  size_t memory_limit;
  int arena_strategy;
  int copies_in_default_stream;
  int has_stream;
  void* stream;
};

// OrtCUDAProviderOptionsV2. Its other settings tune ONNX Runtime's arenas and cuDNN.
struct CudaOptions {
  int device_id = 0;
  void* stream = nullptr;
  Settings others = {};
};

constexpr std::string_view kStreamKey = "user_compute_stream";
constexpr uintptr_t kLegacyStream = 1;  // cudaStreamLegacy.

bool is_built(std::string_view flag) {
  const doppio_info* info = nullptr;
  detail::check(doppio_get_info(&info));
  for (const doppio_switch& choice : std::span(info->switches, info->switch_count)) {
    if (choice.use_flag == flag) return choice.is_enabled != 0;
  }
  return false;
}

void append_provider(SessionOptions& options, const Provider& provider) {
  if (!options.provider) options.provider = provider;
}

void expect_cuda() {
  if (!is_built("cuda")) reject("there is no CUDA provider: doppio was built without USE_CUDA", Code::kFail);
}

void append_cpu(SessionOptions& options, int /*uses_arena*/) { append_provider(options, {"cpu"}); }

void append_cuda(SessionOptions& options, const CudaOptions& cuda) {
  expect_cuda();
  if (cuda.device_id < 0) reject("device_id is negative");
  const MemoryInfo memory = MemoryInfo::cuda(cuda.device_id);
  // A run then waits for what the program has queued on the default stream.
  void* stream = cuda.stream != nullptr ? cuda.stream : reinterpret_cast<void*>(kLegacyStream);
  append_provider(options, {memory.device(), memory, stream});
}

void append_cuda_device(SessionOptions& options, int device_id) { append_cuda(options, {device_id}); }

void append_cuda_struct(SessionOptions& options, const CudaStruct& cuda) {
  append_cuda(options, {cuda.device_id, cuda.has_stream != 0 ? cuda.stream : nullptr});
}

void create_cuda_options(CudaOptions*& result) {
  expect_cuda();
  result = new CudaOptions();
}

template <typename Number>
Number parse_setting(std::string_view key, std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    reject(std::string(key) + " must be a number, not " + in_quotes(text));
  return number;
}

void update_cuda_options(CudaOptions& cuda, const char* const* keys, const char* const* values,
                         size_t count) {
  for (size_t index = 0; index < count; ++index) {
    const std::string key = &required(list_of(keys, count)[index]);
    const std::string_view value = &required(list_of(values, count)[index]);
    if (key == "device_id") {
      cuda.device_id = parse_setting<int>(key, value);
    } else if (key == kStreamKey) {
      cuda.stream = reinterpret_cast<void*>(parse_setting<uintptr_t>(key, value));
    } else {
      cuda.others[key] = value;
    }
  }
}

void set_cuda_pointer(CudaOptions& cuda, std::string_view key, void* value) {
  if (key == kStreamKey) {
    cuda.stream = value;
  } else if (key != "default_memory_arena_cfg") {
    reject("the CUDA provider has no pointer named " + in_quotes(key));
  }
}

void get_cuda_pointer(const CudaOptions& cuda, std::string_view key, void*& result) {
  if (key != kStreamKey) reject("the CUDA provider has no pointer named " + in_quotes(key));
  result = cuda.stream;
}

void describe_cuda_options(const CudaOptions& cuda, Allocator& allocator, char*& result) {
  std::string text = "device_id=" + std::to_string(cuda.device_id) + ';' + std::string(kStreamKey) + '=' +
                     std::to_string(reinterpret_cast<uintptr_t>(cuda.stream));
  for (const auto& [key, value] : cuda.others) text += ';' + key + '=' + value;
  result = copy_text(allocator, text);
}

void append_by_name(SessionOptions& options, std::string_view name, const char* const* keys,
                    const char* const* values, size_t count) {
  if (name == "CPU" || name == "CPUExecutionProvider") return append_cpu(options, 0);
  if (name == "CUDA" || name == "CUDAExecutionProvider") {
    CudaOptions cuda;
    update_cuda_options(cuda, keys, values, count);
    return append_cuda(options, cuda);
  }
  if (name != "XNNPACK" && name != "XnnpackExecutionProvider")
    reject("there is no provider " + in_quotes(name) + "; doppio has CPU, CUDA and XNNPACK");
  if (!is_built("xnnpack")) reject("there is no XNNPACK provider: doppio was built without USE_XNNPACK");

  // A program gives its threads to this provider, and leaves the session one.
  for (size_t index = 0; index < count && !options.provider; ++index) {
    const std::string_view key = &required(list_of(keys, count)[index]);
    if (key == "intra_op_num_threads")
      options.threads = parse_setting<int>(key, &required(list_of(values, count)[index]));
  }
  append_provider(options, {"xnnpack"});
}

void list_providers(const char* const*& names, int& count) {
  static const auto* const providers = [] {
    auto built = std::make_unique<std::vector<const char*>>();
    if (is_built("cuda")) built->push_back("CUDAExecutionProvider");
    if (is_built("xnnpack")) built->push_back("XnnpackExecutionProvider");
    built->push_back("CPUExecutionProvider");
    return built.release();
  }();
  names = providers->data();
  count = static_cast<int>(providers->size());
}

}  // namespace

void add_provider_entries(Table& table) {
  table.add<list_providers>("GetAvailableProviders");
  table.accept({"ReleaseAvailableProviders"});
  table.add<append_by_name>("SessionOptionsAppendExecutionProvider");
  table.add<append_cuda_struct>("SessionOptionsAppendExecutionProvider_CUDA");
  table.add<append_cuda>("SessionOptionsAppendExecutionProvider_CUDA_V2");
  table.add<create_cuda_options>("CreateCUDAProviderOptions");
  table.add_destructor<CudaOptions>("ReleaseCUDAProviderOptions");
  table.add<update_cuda_options>("UpdateCUDAProviderOptions");
  table.add<set_cuda_pointer>("UpdateCUDAProviderOptionsWithValue");
  table.add<get_cuda_pointer>("GetCUDAProviderOptionsByName");
  table.add<describe_cuda_options>("GetCUDAProviderOptionsAsString");
}

extern "C" DOPPIO_API Status* OrtSessionOptionsAppendExecutionProvider_CPU(SessionOptions* options,
                                                                           int uses_arena) {
  return Guarded<append_cpu>::call(options, uses_arena);
}

extern "C" DOPPIO_API Status* OrtSessionOptionsAppendExecutionProvider_CUDA(SessionOptions* options,
                                                                            int device_id) {
  return Guarded<append_cuda_device>::call(options, device_id);
}

}  // namespace doppio::ort
