#include "onnxruntime/session.h"

#include <algorithm>
#include <filesystem>

#include "onnxruntime/entry.h"
#include "onnxruntime/options.h"

namespace doppio::ort {
namespace {

constexpr std::string_view kFolderSetting = "session.model_external_initializers_file_folder_path";

ModelOptions model_options(const Environment& environment, const SessionOptions& options) {
  ModelOptions result;
  result.device = options.provider ? options.provider->device : "cpu";
  result.threads = std::max(0, options.has_own_threads ? options.threads : environment.threads);

  Logger logger = options.logger.function != nullptr ? options.logger : environment.logger;
  logger.level = options.logger.level >= 0 ? options.logger.level : environment.logger.level;
  logger.id = options.logger.id.empty() ? environment.logger.id : options.logger.id;
  if (logger.function != nullptr && logger.level <= Logger::kWarning) {
    result.notice = [logger](const char* message) {
      logger.function(logger.user, Logger::kWarning, "doppio", logger.id.c_str(), "", message);
    };
  }
  return result;
}

Session* open_session(const Environment& environment, Source source, const SessionOptions* given) {
  const SessionOptions options = given != nullptr ? *given : SessionOptions();
  source.files = options.files;
  for (const auto& [name, value] : options.weights) source.weights.add(name, value.to_tensor());
  const auto folder = options.settings.find(kFolderSetting);
  if (source.path.empty() && folder != options.settings.end()) source.folder = folder->second;

  // Only a file that is taken as it is can have an engine.
  const bool is_whole_file = !source.path.empty() && source.files.empty() && options.weights.empty();
  const ModelOptions chosen = model_options(environment, options);
  const Provider provider = options.provider.value_or(Provider());
  return new Session{is_whole_file ? Model::load(source.path, chosen) : Model::load_from(source, chosen),
                     provider.memory, provider.stream, options.dimensions};
}

void open_file(const Environment& environment, std::string_view path, const SessionOptions* options,
               Session*& result) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) reject("there is no file " + in_quotes(path), Code::kNoSuchFile);
  if (std::filesystem::is_directory(path, error))
    reject(in_quotes(path) + " is a folder, not a model", Code::kInvalidProtobuf);
  if (path.ends_with(".ort")) refuse("the .ort format of " + in_quotes(path));
  // An absolute path cannot be taken for a name on the hub.
  result = open_session(environment, {.path = std::filesystem::absolute(path).string()}, options);
}

void open_bytes(const Environment& environment, const char& data, size_t size, const SessionOptions* options,
                Session*& result) {
  const std::string_view bytes(&data, size);
  if (size >= 8 && bytes.substr(4, 4) == "ORTM") refuse("the .ort format");
  result = open_session(environment, {.data = bytes}, options);
}

void open_file_with_container(const Environment& environment, std::string_view path,
                              const SessionOptions* options, void* /*container*/, Session*& result) {
  open_file(environment, path, options, result);
}

void open_bytes_with_container(const Environment& environment, const char& data, size_t size,
                               const SessionOptions* options, void* /*container*/, Session*& result) {
  open_bytes(environment, data, size, options, result);
}

TensorInfo declared_tensor(const Session& session, const Port& port) {
  TensorInfo info = {.type = element_type_of(port.dtype), .has_shape = port.rank >= 0};
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    const auto fixed = session.dimensions.find(port.dim_names[axis]);
    const bool is_fixed = port.shape[axis] < 0 && fixed != session.dimensions.end();
    info.shape.push_back(is_fixed ? fixed->second : port.shape[axis]);
    info.dim_names.emplace_back(is_fixed ? "" : port.dim_names[axis]);
  }
  return info;
}

// The entries for one list of a model's ports.
template <auto count_of, auto port_of>
struct PortList {
  static const Port& at(const Session& session, size_t index) {
    const Port* port = port_of(session.model.handle(), index);
    if (port == nullptr)
      reject("index " + std::to_string(index) + " is past the end of the list", Code::kFail);
    return *port;
  }

  static void count(const Session& session, size_t& result) { result = count_of(session.model.handle()); }

  static void name(const Session& session, size_t index, Allocator& allocator, char*& result) {
    result = copy_text(allocator, at(session, index).name);
  }

  static void type(const Session& session, size_t index, TypeInfo*& result) {
    const Port& port = at(session, index);
    result = new TypeInfo(TypeInfo::of_port(port, declared_tensor(session, port)));
  }

  static void memory(const Session& session, const MemoryInfo** results, size_t room) {
    static const MemoryInfo host;
    if (room != count_of(session.model.handle())) reject("there must be room for one memory of each port");
    for (size_t index = 0; index < room; ++index) {
      const DType dtype = at(session, index).dtype;
      list_of(results, room)[index] =
          dtype == DOPPIO_STRING || dtype >= DOPPIO_SEQUENCE ? &host : &session.memory;
    }
  }
};

using InputList = PortList<doppio_model_input_count, doppio_model_input>;
using OutputList = PortList<doppio_model_output_count, doppio_model_output>;
using DefaultList = PortList<doppio_model_default_count, doppio_model_default>;

// Profiling cannot be turned on, so there is no file to name.
void end_profiling(Session& /*session*/, Allocator& allocator, char*& result) {
  result = copy_text(allocator, "");
}

}  // namespace

void add_session_entries(Table& table) {
  table.add<open_file>("CreateSession");
  table.add<open_bytes>("CreateSessionFromArray");
  table.add<open_file_with_container>("CreateSessionWithPrepackedWeightsContainer");
  table.add<open_bytes_with_container>("CreateSessionFromArrayWithPrepackedWeightsContainer");
  table.add_destructor<Session>("ReleaseSession");
  table.add<end_profiling>("SessionEndProfiling");
  table.accept({"SetEpDynamicOptions"});

  table.add<InputList::count>("SessionGetInputCount");
  table.add<InputList::name>("SessionGetInputName");
  table.add<InputList::type>("SessionGetInputTypeInfo");
  table.add<InputList::memory>("SessionGetMemoryInfoForInputs");
  table.add<OutputList::count>("SessionGetOutputCount");
  table.add<OutputList::name>("SessionGetOutputName");
  table.add<OutputList::type>("SessionGetOutputTypeInfo");
  table.add<OutputList::memory>("SessionGetMemoryInfoForOutputs");
  table.add<DefaultList::count>("SessionGetOverridableInitializerCount");
  table.add<DefaultList::name>("SessionGetOverridableInitializerName");
  table.add<DefaultList::type>("SessionGetOverridableInitializerTypeInfo");
}

}  // namespace doppio::ort
