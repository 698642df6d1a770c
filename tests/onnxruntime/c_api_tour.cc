// Uses one part of ONNX Runtime's C++ API, and prints what it sees: c_api_tour PART
// It runs in the folder of test_c_api.py's models.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int uses_arena);

namespace {

using Names = std::vector<const char*>;
using Shape = std::vector<int64_t>;

Ort::AllocatorWithDefaultOptions allocator;

template <typename... Parts>
void say(const Parts&... parts) {
  ((std::cout << parts << ' '), ...) << '\n';
}

template <typename List>
std::string joined(const List& list) {
  std::ostringstream text;
  for (const auto& item : list) text << item << ',';
  return '[' + text.str() + ']';
}

template <typename Action>
void attempt(const char* what, const Action& action) {
  try {
    action();
    say(what, "succeeds");
  } catch (const Ort::Exception& error) {
    say(what, "fails with", error.GetOrtErrorCode());
    std::cerr << what << ": " << error.what() << '\n';
  }
}

std::string contents(const char* path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

template <typename T>
Ort::Value numbers(const std::vector<T>& elements, const Shape& shape) {
  Ort::Value value = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
  std::copy(elements.begin(), elements.end(), value.GetTensorMutableData<T>());
  return value;
}

Ort::Value texts(const Names& elements) {
  const int64_t count = elements.size();
  Ort::Value value = Ort::Value::CreateTensor(allocator, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(elements.data(), elements.size());
  return value;
}

Ort::Value rows() { return numbers<float>({1, 2, 3, 4}, {2, 2}); }

std::string describe(const Ort::TypeInfo& type);

template <typename Info>
std::string describe_tensor(const Info& info) {
  return std::to_string(info.GetElementType()) + joined(info.GetShape()) +
         joined(info.GetSymbolicDimensions());
}

std::string describe(const Ort::TypeInfo& type) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_SEQUENCE:
      return "sequence of " + describe(type.GetSequenceTypeInfo().GetSequenceElementType());
    case ONNX_TYPE_OPTIONAL:
      return "optional " + describe(type.GetOptionalTypeInfo().GetOptionalElementType());
    case ONNX_TYPE_MAP:
      return "map from " + std::to_string(type.GetMapTypeInfo().GetMapKeyType()) + " to " +
             describe(type.GetMapTypeInfo().GetMapValueType());
    default:
      return describe_tensor(type.GetTensorTypeAndShapeInfo());
  }
}

std::string show(const Ort::Value& value) {
  if (!value.HasValue()) return "nothing";
  std::vector<std::string> parts;
  if (!value.IsTensor()) {
    for (size_t index = 0; index < value.GetCount(); ++index)
      parts.push_back(show(value.GetValue(index, allocator)));
    return joined(parts);
  }

  const auto info = value.GetTensorTypeAndShapeInfo();
  for (size_t index = 0; index < info.GetElementCount(); ++index) {
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      parts.push_back(value.GetStringTensorElement(index));
    } else if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
      parts.push_back(std::to_string(value.GetTensorData<int64_t>()[index]));
    } else {
      parts.push_back(std::to_string(value.GetTensorData<float>()[index]));
    }
  }
  return describe_tensor(info) + joined(parts);
}

template <typename Info>
void show_memory(const Info& memory) {
  say(memory.GetAllocatorName(), memory.GetDeviceId(), memory.GetMemoryType(), memory.GetDeviceType());
}

void show_ports(const Ort::Session& session) {
  for (size_t index = 0; index < session.GetInputCount(); ++index)
    say("input", session.GetInputNames()[index], describe(session.GetInputTypeInfo(index)));
  for (size_t index = 0; index < session.GetOutputCount(); ++index)
    say("output", session.GetOutputNames()[index], describe(session.GetOutputTypeInfo(index)));
}

Ort::Value run(Ort::Session& session, const char* input, const Ort::Value& value, const char* output,
               const Ort::RunOptions& options = Ort::RunOptions(nullptr)) {
  return std::move(session.Run(options, &input, &value, 1, &output, 1)[0]);
}

void show_result(Ort::Session session) { say(show(run(session, "x", rows(), "y"))); }

Ort::Session open(Ort::Env& env, const char* path) { return {env, path, Ort::SessionOptions()}; }

void sessions(Ort::Env& env) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetInterOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  options.DisableCpuMemArena().DisableMemPattern().SetLogId("tour").AddConfigEntry("tour.key", "value");
  Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
  say(options.HasConfigEntry("tour.key"), options.HasConfigEntry("other"),
      options.Clone().GetConfigEntry("tour.key"));
  say(Ort::GetAvailableProviders().back());

  const std::string bytes = contents("affine.onnx");
  Ort::PrepackedWeightsContainer container;
  show_ports(open(env, "affine.onnx"));
  show_result({env, "affine.onnx", options});
  show_result({env, bytes.data(), bytes.size(), options});
  show_result({env, "affine.onnx", options, container});
  show_result({env, bytes.data(), bytes.size(), options, container});

  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, "batch", 2));
  show_ports({env, "affine.onnx", options});

  Ort::Env threaded(Ort::ThreadingOptions().SetGlobalIntraOpNumThreads(2), ORT_LOGGING_LEVEL_FATAL);
  show_result({threaded, "affine.onnx", options});
}

void weights(Ort::Env& env) {
  const std::string bytes = contents("external/model.onnx");
  show_result(open(env, "external/model.onnx"));

  Ort::SessionOptions in_folder;
  in_folder.AddConfigEntry("session.model_external_initializers_file_folder_path", "external");
  show_result({env, bytes.data(), bytes.size(), in_folder});

  std::string data = contents("external/weights.bin");
  Ort::SessionOptions in_memory;
  in_memory.AddExternalInitializersFromFilesInMemory({"weights.bin"}, {data.data()}, {data.size()});
  show_result({env, bytes.data(), bytes.size(), in_memory});

  float elements[] = {5, 6, 7, 8};
  const int64_t shape[] = {2, 2};
  std::vector<Ort::Value> values;
  values.push_back(Ort::Value::CreateTensor(allocator.GetInfo(), elements, 4, shape, 2));
  Ort::SessionOptions replaced;
  replaced.AddExternalInitializers({"w"}, values);
  show_result({env, bytes.data(), bytes.size(), replaced});

  Ort::SessionOptions shared;
  shared.AddInitializer("w", values[0]);
  show_result({env, "external/model.onnx", shared});
  attempt("the same name twice", [&] { shared.AddInitializer("w", values[0]); });

  Ort::Session session = open(env, "affine.onnx");
  say(joined(session.GetOverridableInitializerNames()),
      describe(session.GetOverridableInitializerTypeInfo(0)));
  const Ort::Value inputs[] = {rows(), numbers<float>({100, 200}, {2})};
  say(show(session.Run({}, Names{"x", "bias"}.data(), inputs, 2, Names{"y"}.data(), 1)[0]));
}

void metadata(Ort::Env& env) {
  const Ort::ModelMetadata about = open(env, "affine.onnx").GetModelMetadata();
  say(about.GetProducerNameAllocated(allocator).get(), about.GetGraphNameAllocated(allocator).get(),
      about.GetDomainAllocated(allocator).get(), about.GetDescriptionAllocated(allocator).get(),
      about.GetGraphDescriptionAllocated(allocator).get(), about.GetVersion());
  std::map<std::string, std::string> sorted;
  for (const auto& key : about.GetCustomMetadataMapKeysAllocated(allocator))
    sorted[key.get()] = about.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
  for (const auto& [key, value] : sorted) say(key, value);
  say(about.LookupCustomMetadataMapAllocated("absent", allocator) == nullptr);
  say(open(env, "words.onnx").GetModelMetadata().GetCustomMetadataMapKeysAllocated(allocator).size());
}

void tensors(Ort::Env& /*env*/) {
  Ort::Value value = rows();
  value.At<float>({1, 0}) = 9;
  say(show(value), describe(value.GetTypeInfo()), value.IsSparseTensor());
  say(show(numbers<float>({7}, {})), show(numbers<float>({}, {0, 3})));

  const int64_t five = 5;
  for (int type = 1; type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4; ++type) {
    const auto element = static_cast<ONNXTensorElementDataType>(type);
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING || type == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64 ||
        type == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128)
      continue;
    const Ort::Value made = Ort::Value::CreateTensor(allocator, &five, 1, element);
    say(describe(made.GetTypeInfo()), made.GetTensorSizeInBytes());
  }

  float few[2] = {};
  attempt("a short buffer", [&] { Ort::Value::CreateTensor(allocator.GetInfo(), few, 2, &five, 1); });
  attempt("a negative size", [] { numbers<float>({}, {-2}); });
  attempt("a location outside", [&] { value.At<float>({2, 0}); });
  attempt("a location of another rank", [&] { value.At<float>({0}); });
}

void memory(Ort::Env& env) {
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault);
  show_memory(cpu);
  show_memory(gpu);
  show_memory(rows().GetTensorMemoryInfo());
  say(cpu == allocator.GetInfo(), cpu == gpu, gpu.GetVendorId(), gpu.GetAllocatorType());
  attempt("unknown memory", [] { Ort::MemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault); });

  const Ort::Session session = open(env, "affine.onnx");
  attempt("a GPU's allocator", [&] { Ort::Allocator(session, gpu); });
  Ort::Allocator own(session, cpu);
  show_memory(own.GetInfo());
  show_memory(session.GetMemoryInfoForInputs()[0]);

  // Blocks that grow, as a cache does, and must never overlap.
  std::vector<Ort::Value> blocks;
  int64_t intact = 0;
  for (int64_t size = 30000; size < 400000; size += 1000) {
    blocks.push_back(Ort::Value::CreateTensor<int64_t>(own, &size, 1));
    std::fill_n(blocks.back().GetTensorMutableData<int64_t>(), size, size);
    if (blocks.size() < 4) continue;
    const int64_t count = blocks[0].GetTensorTypeAndShapeInfo().GetElementCount();
    intact +=
        std::count(blocks[0].GetTensorData<int64_t>(), blocks[0].GetTensorData<int64_t>() + count, count);
    blocks.erase(blocks.begin());
  }
  say(intact);

  Ort::KeyValuePairs pairs;
  pairs.Add("a", "1");
  pairs.Add("b", "2");
  pairs.Add("a", "3");
  pairs.Remove("b");
  say(pairs.GetValue("a"), pairs.GetValue("b") == nullptr, pairs.GetKeyValuePairs().size());
}

void strings(Ort::Env& env) {
  Ort::Value words = texts({"one", "", "three"});
  words.FillStringTensorElement("uno", 0);
  std::copy_n("two", 3, words.GetResizedStringTensorElementBuffer(1, 3));
  Ort::Session session = open(env, "words.onnx");
  show_ports(session);
  const Ort::Value result = run(session, "x", words, "y");
  say(show(result), result.GetStringTensorElementLength(2));

  std::string all(result.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(6);
  result.GetStringTensorContent(all.data(), all.size(), offsets.data(), offsets.size());
  say(all, joined(offsets));

  Ort::Value target = texts({"", "", "", "", "", ""});
  session.Run({}, Names{"x"}.data(), &words, 1, Names{"y"}.data(), &target, 1);
  say(show(target));
  attempt("a short buffer", [&] { result.GetStringTensorContent(all.data(), 2, offsets.data(), 6); });
  attempt("too few strings", [&] { words.FillStringTensor(Names{"a"}.data(), 1); });
  attempt("an index outside", [&] { words.FillStringTensorElement("a", 3); });
}

void containers(Ort::Env& env) {
  Ort::Session classifier = open(env, "classifier.onnx");
  show_ports(classifier);
  const Ort::Value chances = run(classifier, "x", rows(), "output_probability");
  say(show(run(classifier, "x", rows(), "output_label")), show(chances), describe(chances.GetTypeInfo()));

  std::vector<Ort::Value> items;
  items.push_back(rows());
  items.push_back(numbers<float>({5, 6}, {1, 2}));
  const Ort::Value sequence = Ort::Value::CreateSequence(items);
  Ort::Session lists = open(env, "lists.onnx");
  show_ports(lists);
  say(show(run(lists, "items", sequence, "longer")), describe(sequence.GetTypeInfo()));

  const Ort::Value map = Ort::Value::CreateMap(texts({"pear", "apple"}), numbers<float>({2, 1}, {2}));
  Ort::Session vectorizer = open(env, "vectorizer.onnx");
  show_ports(vectorizer);
  say(show(map), describe(map.GetTypeInfo()), show(run(vectorizer, "x", map, "y")));

  Ort::Session optional = open(env, "optional.onnx");
  show_ports(optional);
  say(show(run(optional, "x", rows(), "y")), show(run(optional, "x", rows(), "none")));
  attempt("counting a tensor's items", [] { rows().GetCount(); });
  attempt("an empty sequence", [] { Ort::Value::CreateSequence({}); });
}

void binding(Ort::Env& env) {
  Ort::Session session = open(env, "affine.onnx");
  Ort::IoBinding bound(session);
  const Ort::Value target = numbers<float>({0, 0, 0, 0}, {2, 2});
  bound.BindInput("x", rows());
  bound.BindOutput("negated", allocator.GetInfo());
  bound.BindOutput("y", target);
  bound.SynchronizeInputs();
  session.Run({}, bound);
  bound.SynchronizeOutputs();
  say(joined(bound.GetOutputNames()), show(target), show(bound.GetOutputValues()[0]));

  bound.BindInput("x", numbers<float>({5, 6}, {1, 2}));
  // ONNX Runtime finds this inside a kernel, so its code is another.
  const Ort::Status mismatch(Ort::GetApi().RunWithBinding(session, Ort::RunOptions(), bound));
  say("a target of another shape is taken:", mismatch.IsOK());
  bound.ClearBoundOutputs();
  say(bound.GetOutputNames().size(), bound.GetOutputValues().size());

  // One buffer as both an input and an output.
  bound.BindInput("x", target);
  bound.BindOutput("negated", target);
  session.Run({}, bound);
  say(show(target));
}

void runs(Ort::Env& env) {
  Ort::Session session = open(env, "affine.onnx");
  const Ort::Value input = rows();
  for (const auto& result : session.Run({}, Names{"x"}.data(), &input, 1, Names{"negated", "y"}.data(), 2))
    say(show(result));

  Ort::RunOptions options;
  options.SetRunTag("tag").SetRunLogSeverityLevel(4).SetRunLogVerbosityLevel(1).AddConfigEntry("key",
                                                                                               "value");
  say(options.GetRunTag(), options.GetRunLogSeverityLevel(), options.GetRunLogVerbosityLevel(),
      options.GetConfigEntry("key"));
  attempt("a terminated run", [&] { run(session, "x", input, "y", options.SetTerminate()); });
  attempt("the next run", [&] { run(session, "x", input, "y", options.UnsetTerminate()); });

  Ort::Session endless = open(env, "endless.onnx");
  std::thread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    options.SetTerminate();
  });
  attempt("an endless run", [&] { run(endless, "x", input, "y", options); });
  stopper.join();

  Ort::SessionOptions two_threads;
  two_threads.SetIntraOpNumThreads(2);
  Ort::Session threaded(env, "affine.onnx", two_threads);
  const char* names[] = {"x", "y"};
  Ort::Value output(nullptr);
  std::promise<size_t> done;
  const auto finish = [](void* user, OrtValue** /*outputs*/, size_t count, OrtStatus* status) {
    const bool is_ok = Ort::Status(status).IsOK();
    static_cast<std::promise<size_t>*>(user)->set_value(is_ok ? count : 0);
  };
  threaded.RunAsync(options.UnsetTerminate(), names, &input, 1, names + 1, &output, 1, finish, &done);
  say(done.get_future().get());
  say(show(output));
}

void errors(Ort::Env& env) {
  attempt("a missing file", [&] { open(env, "absent.onnx"); });
  attempt("a name like the hub's", [&] { open(env, "someone/model"); });
  attempt("a malformed file", [&] { open(env, "malformed.onnx"); });
  attempt("malformed bytes", [&] { Ort::Session(env, "\xff\xff\xff", 3, Ort::SessionOptions()); });
  attempt("an unknown provider", [] { Ort::SessionOptions().AppendExecutionProvider("Abacus"); });
  attempt("an absent setting", [] { Ort::SessionOptions().GetConfigEntry("absent"); });

  Ort::Session session = open(env, "affine.onnx");
  attempt("an unknown input", [&] { run(session, "z", rows(), "y"); });
  attempt("an unknown output", [&] { run(session, "x", rows(), "z"); });
  attempt("another type", [&] { run(session, "x", numbers<int64_t>({1, 2}, {1, 2}), "y"); });
  attempt("another rank", [&] { run(session, "x", numbers<float>({1, 2}, {2}), "y"); });
  attempt("another size", [&] { run(session, "x", numbers<float>({1, 2, 3}, {1, 3}), "y"); });
  attempt("no outputs", [&] {
    const Ort::Value input = rows();
    session.Run({}, Names{"x"}.data(), &input, 1, nullptr, 0);
  });
  attempt("an index past the inputs", [&] { session.GetInputNameAllocated(5, allocator); });
}

// Negates twice, through a tensor that the program allocates and one that the run does.
void negate_through(const Ort::MemoryInfo& place, Ort::Session session) {
  Ort::Allocator own(session, place);
  const int64_t shape[] = {2, 2};
  const Ort::Value first = Ort::Value::CreateTensor<float>(own, shape, 2);
  Ort::IoBinding bound(session);
  bound.BindInput("x", rows());
  bound.BindOutput("negated", first);
  session.Run({}, bound);

  float* address = const_cast<float*>(first.GetTensorData<float>());
  bound.BindInput("x", Ort::Value::CreateTensor(place, address, 4, shape, 2));
  bound.BindOutput("negated", place);
  bound.BindOutput("y", allocator.GetInfo());
  session.Run({}, bound);
  const std::vector<Ort::Value> results = bound.GetOutputValues();
  say(results[0].GetTensorMemoryInfo().GetDeviceType() == place.GetDeviceType(), show(results[1]));
  say(show(run(session, "x", results[0], "y")));
}

// It prints what cuda() must.
void cuda_on_cpu(Ort::Env& env) {
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  for (int way = 0; way < 3; ++way) negate_through(cpu, open(env, "affine.onnx"));
}

void cuda(Ort::Env& env) {
  Ort::SessionOptions ways[3];
  ways[0].AppendExecutionProvider_CUDA({});

  Ort::CUDAProviderOptions settings;
  settings.Update({{"device_id", "0"}, {"arena_extend_strategy", "kSameAsRequested"}});
  ways[1].AppendExecutionProvider_CUDA_V2(*settings);
  settings.UpdateWithValue("user_compute_stream", reinterpret_cast<void*>(2));  // cudaStreamPerThread.
  ways[2].AppendExecutionProvider_CUDA_V2(*settings);

  const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  for (const Ort::SessionOptions& options : ways) negate_through(gpu, {env, "affine.onnx", options});
}

void xnnpack(Ort::Env& env) {
  Ort::SessionOptions options;
  options.AppendExecutionProvider("XNNPACK", {{"intra_op_num_threads", "2"}});
  show_result({env, "affine.onnx", options});
}

// ONNX Runtime ignores the first, and finds the second inside a kernel.
void stricter(Ort::Env& env) {
  float elements[] = {1};
  const Ort::Value weight = Ort::Value::CreateTensor(allocator.GetInfo(), elements, 1, nullptr, 0);
  Ort::SessionOptions options;
  options.AddInitializer("absent", weight);
  attempt("a weight that the model lacks", [&] { Ort::Session(env, "affine.onnx", options); });
  attempt("no inputs", [&] { open(env, "affine.onnx").Run({}, nullptr, nullptr, 0, Names{"y"}.data(), 1); });
}

void writing(Ort::Env& /*env*/) {
  attempt("profiling", [] { Ort::SessionOptions().EnableProfiling("profile"); });
  attempt("saving", [] { Ort::SessionOptions().SetOptimizedModelFilePath("optimized.onnx"); });
  attempt("a context", [] { Ort::SessionOptions().AddConfigEntry("ep.context_enable", "1"); });
}

}  // namespace

int main(int count, char** arguments) try {
  const std::map<std::string, void (*)(Ort::Env&)> parts = {
      {"binding", binding},   {"containers", containers},
      {"cuda", cuda},         {"cuda_on_cpu", cuda_on_cpu},
      {"errors", errors},     {"memory", memory},
      {"metadata", metadata}, {"runs", runs},
      {"sessions", sessions}, {"stricter", stricter},
      {"strings", strings},   {"tensors", tensors},
      {"weights", weights},   {"writing", writing},
      {"xnnpack", xnnpack}};
  std::cerr << Ort::GetVersionString() << '\n';
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "tour");
  parts.at(count == 2 ? arguments[1] : "")(env);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
