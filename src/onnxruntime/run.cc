#include "onnxruntime/run.h"

#include <thread>

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

void run_session(const Session& session, const RunSettings* settings, const char* const* input_names,
                 const Value* const* inputs, size_t input_count, const char* const* output_names,
                 size_t output_count, Value** output_list) {
  static const MemoryInfo host;
  const auto outputs = list_of(output_list, output_count);
  Run run(session, input_count, output_count);
  for (size_t index = 0; index < input_count; ++index)
    run.add_input(list_of(input_names, input_count)[index], required(list_of(inputs, input_count)[index]));
  for (size_t index = 0; index < output_count; ++index)
    run.add_output(list_of(output_names, output_count)[index], outputs[index], host);

  std::vector<Value> results = run.finish(settings);
  for (size_t index = 0; index < output_count; ++index) {
    if (outputs[index] == nullptr) outputs[index] = new Value();
    store_result(*outputs[index], std::move(results[index]));
  }
}

using RunCallback = void (*)(void* user, Value** outputs, size_t count, Status* status);

// The program keeps the lists until it is called back. The thread has its own copy of the session.
void run_in_background(const Session& session, const RunSettings* settings, const char* const* input_names,
                       const Value* const* inputs, size_t input_count, const char* const* output_names,
                       size_t output_count, Value** outputs, RunCallback callback, void* user) {
  if (callback == nullptr) reject("the callback is null");
  std::thread([=, copy = std::optional(session)]() mutable {
    Status* status = Guarded<run_session>::call(&*copy, settings, input_names, inputs, input_count,
                                                output_names, output_count, outputs);
    copy.reset();  // The program may exit as soon as it is called.
    callback(user, outputs, status == nullptr ? output_count : 0, status);
  }).detach();
}

template <bool is_terminated>
void set_terminated(RunSettings& settings) {
  settings.is_terminated = is_terminated;
}

void set_run_verbosity(RunSettings& settings, int verbosity) { settings.log_verbosity = verbosity; }
void set_run_level(RunSettings& settings, int level) { settings.log_level = level; }
void set_run_tag(RunSettings& settings, const char* tag) { settings.tag = tag != nullptr ? tag : ""; }
void get_run_tag(const RunSettings& settings, const char*& result) { result = settings.tag.c_str(); }

void add_run_setting(RunSettings& settings, std::string_view key, std::string_view value) {
  settings.settings[std::string(key)] = value;
}

const char* get_run_setting(const RunSettings* settings, const char* key) noexcept {
  if (settings == nullptr || key == nullptr) return nullptr;
  const auto found = settings->settings.find(key);
  return found != settings->settings.end() ? found->second.c_str() : nullptr;
}

}  // namespace

Run::Run(const Session& session, size_t input_count, size_t output_count) : session_(session) {
  inputs_.reserve(input_count);
  names_.reserve(output_count);
  targets_.reserve(output_count);
  memories_.reserve(output_count);
}

void Run::add_input(const char* name, const Value& value) {
  const Tensor& tensor = value.strings ? strings_.emplace_back(value.to_tensor()) : value.tensor;
  inputs_.push_back({&required(name), tensor.handle()});
}

void Run::add_output(const char* name, const Value* target, const MemoryInfo& memory) {
  const bool is_in_place = target != nullptr && target->kind() == Kind::kTensor && !target->strings;
  names_.push_back(&required(name));
  targets_.push_back(is_in_place ? target->tensor.handle() : nullptr);
  memories_.push_back(is_in_place ? nullptr : &memory);
}

std::vector<Value> Run::finish(const RunSettings* settings) {
  if (names_.empty()) reject("a run must ask for at least one output");

  doppio_run_options options{};
  options.struct_size = sizeof options;
  options.stream = session_.stream;
  options.output_names = names_.data();
  options.output_name_count = names_.size();
  for (const MemoryInfo* memory : memories_) {
    if (memory == nullptr || !memory->is_on_gpu()) continue;
    if (memory->device() != session_.memory.device())
      reject("an output is bound to " + memory->device() + ", but the session is on " +
             session_.model.device());
    options.outputs_on_device = 1;
  }
  if (settings != nullptr) {
    if (settings->is_terminated) reject("the run was cancelled by its options' terminate flag", Code::kFail);
    options.user = const_cast<RunSettings*>(settings);
    options.cancelled = [](void* user) { return static_cast<RunSettings*>(user)->is_terminated ? 1 : 0; };
  }

  std::vector<Value> results(names_.size());
  detail::check(doppio_model_run(session_.model.handle(), inputs_.data(), inputs_.size(), targets_.data(),
                                 targets_.size(), &options));
  for (size_t index = 0; index < results.size(); ++index) {
    if (memories_[index] != nullptr) results[index].tensor = Tensor(targets_[index]);
  }
  for (size_t index = 0; index < results.size(); ++index) {
    if (memories_[index] == nullptr) continue;
    Tensor& tensor = results[index].tensor;
    if (options.outputs_on_device != 0 && !memories_[index]->is_on_gpu() && tensor.device() != "cpu")
      tensor = tensor.copy_to("cpu");
    results[index] = Value::from(std::move(tensor), *memories_[index]);
  }
  return results;
}

void store_result(Value& target, Value result) {
  if (result.tensor.handle() == nullptr) return;
  if (!target.strings) {
    target = std::move(result);
    return;
  }
  // The program's own value shares these strings with a binding's copy.
  if (!result.strings || result.tensor.shape() != target.tensor.shape())
    reject("an output does not have the type and shape of the tensor of strings that is given for it");
  *target.strings = std::move(*result.strings);
}

void add_run_entries(Table& table) {
  table.add<run_session>("Run");
  table.add<run_in_background>("RunAsync");

  table.add_constructor<RunSettings>("CreateRunOptions");
  table.add_destructor<RunSettings>("ReleaseRunOptions");
  table.add<set_terminated<true>>("RunOptionsSetTerminate");
  table.add<set_terminated<false>>("RunOptionsUnsetTerminate");
  table.add<set_run_verbosity>("RunOptionsSetRunLogVerbosityLevel");
  table.add_getter<&RunSettings::log_verbosity>("RunOptionsGetRunLogVerbosityLevel");
  table.add<set_run_level>("RunOptionsSetRunLogSeverityLevel");
  table.add_getter<&RunSettings::log_level>("RunOptionsGetRunLogSeverityLevel");
  table.add<set_run_tag>("RunOptionsSetRunTag");
  table.add<get_run_tag>("RunOptionsGetRunTag");
  table.add<add_run_setting>("AddRunConfigEntry");
  table.add_plain("GetRunConfigEntry", get_run_setting);
  table.accept({"RunOptionsDisableProfiling"});
}

}  // namespace doppio::ort
