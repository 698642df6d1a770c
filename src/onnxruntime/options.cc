#include "onnxruntime/options.h"

#include <algorithm>
#include <utility>

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

// Ignoring one of these would leave a program without the file that it asked for.
constexpr std::array<std::string_view, 3> kSettingsThatWrite = {
    "ep.context_enable", "session.collect_node_memory_stats_to_file", "session.debug_layout_transformation"};

void clone_options(const SessionOptions& options, SessionOptions*& result) {
  result = new SessionOptions(options);
}
void set_threads(SessionOptions& options, int threads) { options.threads = threads; }
void share_threads(SessionOptions& options) { options.has_own_threads = false; }
void set_log_id(SessionOptions& options, std::string_view id) { options.logger.id = id; }
void set_log_level(SessionOptions& options, int level) { options.logger.level = level; }

void set_log_function(SessionOptions& options, Logger::Function function, void* user) {
  options.logger.function = function;
  options.logger.user = user;
}

void set_optimized_path(SessionOptions& /*options*/, std::string_view path) {
  if (!path.empty()) refuse("SetOptimizedModelFilePath");
}

void override_dimension(SessionOptions& options, std::string_view name, int64_t size) {
  if (size < 0) reject("dimension " + in_quotes(name) + " cannot have a negative size");
  options.dimensions[std::string(name)] = size;
}

void add_setting(SessionOptions& options, std::string_view key, std::string_view value) {
  if (key.empty()) reject("a setting's key is empty");
  const bool writes = std::count(kSettingsThatWrite.begin(), kSettingsThatWrite.end(), key) > 0;
  if (writes && !value.empty() && value != "0") refuse("the setting " + in_quotes(key));
  options.settings[std::string(key)] = value;
}

void has_setting(const SessionOptions& options, std::string_view key, int& result) {
  result = options.settings.contains(key) ? 1 : 0;
}

// With no buffer, it only gives the size.
void get_setting(const SessionOptions& options, std::string_view key, char* buffer, size_t& size) {
  const auto found = options.settings.find(key);
  if (found == options.settings.end()) reject("there is no setting " + in_quotes(key));
  const size_t room = std::exchange(size, found->second.size() + 1);
  if (buffer == nullptr) return;
  if (room < size) reject("the buffer is too small for the setting " + in_quotes(key));
  std::copy_n(found->second.c_str(), size, buffer);
}

void add_weight(SessionOptions& options, std::string_view name, const Value& value) {
  if (value.kind() != Kind::kTensor) reject("initialiser " + in_quotes(name) + " is not a tensor");
  if (!options.weights.emplace(name, value).second)
    reject("initialiser " + in_quotes(name) + " is given twice");
}

void add_weights(SessionOptions& options, const char* const* names, const Value* const* values,
                 size_t count) {
  for (size_t index = 0; index < count; ++index)
    add_weight(options, &required(list_of(names, count)[index]), required(list_of(values, count)[index]));
}

void add_files(SessionOptions& options, const char* const* names, const char* const* contents,
               const size_t* sizes, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    const std::string name = &required(list_of(names, count)[index]);
    const auto bytes = list_of(list_of(contents, count)[index], list_of(sizes, count)[index]);
    if (!options.files.emplace(name, std::string_view(bytes.data(), bytes.size())).second)
      reject("file " + in_quotes(name) + " is given twice");
  }
}

}  // namespace

void add_option_entries(Table& table) {
  table.add_constructor<SessionOptions>("CreateSessionOptions");
  table.add<clone_options>("CloneSessionOptions");
  table.add_destructor<SessionOptions>("ReleaseSessionOptions");
  table.add<set_threads>("SetIntraOpNumThreads");
  table.add<share_threads>("DisablePerSessionThreads");
  table.add<set_log_id>("SetSessionLogId");
  table.add<set_log_level>("SetSessionLogSeverityLevel");
  table.add<set_log_function>("SetUserLoggingFunction");
  table.add<set_optimized_path>("SetOptimizedModelFilePath");
  table.add<override_dimension>("AddFreeDimensionOverrideByName");
  table.add<add_setting>("AddSessionConfigEntry");
  table.add<has_setting>("HasSessionConfigEntry");
  table.add<get_setting>("GetSessionConfigEntry");
  table.add<add_weight>("AddInitializer");
  table.add<add_weights>("AddExternalInitializers");
  table.add<add_files>("AddExternalInitializersFromFilesInMemory");
  table.accept({"SetSessionExecutionMode", "DisableProfiling", "EnableMemPattern", "DisableMemPattern",
                "EnableCpuMemArena", "DisableCpuMemArena", "SetSessionLogVerbosityLevel",
                "SetSessionGraphOptimizationLevel", "SetInterOpNumThreads", "AddFreeDimensionOverride",
                "SetDeterministicCompute"});
}

}  // namespace doppio::ort
