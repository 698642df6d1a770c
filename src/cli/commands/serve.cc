// doppio serve

#include <dlfcn.h>
#include <fmt/format.h>
#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/usage_error.h"

#if DOPPIO_USE_SERVER
#include "serve/module.h"
#endif

DEFINE_string(host, "127.0.0.1", "ADDRESS: where to listen; 0.0.0.0 or :: lets other machines connect");
DEFINE_uint32(port, 8080, "N: the port; 0 takes any that is free");
DEFINE_string(api_key, "", "KEY: what clients must send; by default, $DOPPIO_API_KEY");
DEFINE_uint32(body_limit, 32, "MIB: the largest body of a request");
DEFINE_uint32(queue_limit, 128, "N: most requests that run or wait");
DEFINE_uint32(client_timeout, 65, "SECONDS: how long a client may keep the server waiting");
DEFINE_uint32(cache_contexts, 4,
              "N: whole contexts that a language model's cache has room for, if memory allows");
DEFINE_uint32(max_batch, 32, "N: most rows that are joined for one run of an ONNX model");
DEFINE_string(batch_axis, "",
              "NAME: join requests only for models whose inputs start with a dimension of this name");
DEFINE_uint32(run_timeout, 300, "SECONDS: how long one run of an ONNX model may take");
DEFINE_bool(share_cache, false,
            "let clients reuse each other's prompts, which tells each what the others have sent");
DEFINE_string(allow_origin, "",
              "ORIGIN: let web pages from there, such as https://chat.example, use the server; * is any; may "
              "be given several times");
DEFINE_string(allow_host, "",
              "NAME: answer requests for this host, as a reverse proxy sends them; * is any; may be given "
              "several times");

namespace doppio::cli {
namespace {

#if DOPPIO_USE_SERVER

constexpr const char* kKeyVariable = "DOPPIO_API_KEY";

const serve::Module& load_server() {
#if DOPPIO_SERVER_IS_LINKED
  return *doppio_module_server();
#else
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&doppio_get_info), &library);
  const std::string library_path = library.dli_fname != nullptr ? library.dli_fname : "";
  const std::string path = library_path.substr(0, library_path.rfind('/') + 1) + "doppio/server.so";

  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "doppio_module_server") : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(
        fmt::format("the server cannot be loaded, and may be a package of its own: {}", dlerror()));
  }
  const serve::Module& module = *reinterpret_cast<decltype(&doppio_module_server)>(entry)();
  if (std::strcmp(module.build_id, DOPPIO_SERVER_BUILD_ID) != 0) {
    throw std::runtime_error(
        fmt::format("{} is from build {}, but the command is from {}: reinstall them together", path,
                    module.build_id, DOPPIO_SERVER_BUILD_ID));
  }
  return module;
#endif
}

// A file's name without its extension, a folder's whole name, or a name on the hub as it was typed.
std::string name_after(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && path.find('/') != std::string::npos) return path;
  std::string name = path.substr(0, path.find_last_not_of('/') + 1);
  name.erase(0, name.rfind('/') + 1);
  const bool is_folder = access((path + "/.").c_str(), F_OK) == 0;
  return is_folder ? name : name.substr(0, name.rfind('.'));
}

serve::Source read_source(const std::string& operand) {
  const size_t equals = operand.find('=');
  const bool is_named = equals != std::string::npos && access(operand.c_str(), F_OK) != 0;
  const std::string name = is_named ? operand.substr(0, equals) : name_after(operand);
  const auto is_control = [](unsigned char character) { return std::iscntrl(character) != 0; };
  if (name.find_first_not_of('.') == std::string::npos || std::any_of(name.begin(), name.end(), is_control)) {
    throw UsageError(fmt::format("\"{}\" gives a model no usable name; write NAME=MODEL", operand));
  }
  return {name, is_named ? operand.substr(equals + 1) : operand};
}

std::vector<serve::Source> read_sources(Operands operands) {
  std::vector<serve::Source> sources;
  size_t language_count = 0;
  size_t speech_count = 0;
  for (const std::string& operand : operands) {
    serve::Source source = read_source(operand);
    if (std::any_of(sources.begin(), sources.end(),
                    [&](const auto& other) { return other.name == source.name; })) {
      throw UsageError(fmt::format("two models are named \"{}\"; write NAME=MODEL for one", source.name));
    }
    const LocalModel model = resolve_model(source.path, shown_pull());
    if (is_transcriber(model.path)) {
      ++speech_count;
    } else if (!is_language_model(model.path)) {
      source.path = model.path;
    } else if (!is_embedding_model(model.path)) {
      ++language_count;
    }
    sources.push_back(source);
  }
  if (language_count == 0)
    refuse_flags({"context", "cache", "cache-contexts", "share-cache", "adapter", "projector", "draft",
                  "gpu-memory", "cpu-layers", "no-ttt"},
                 speech_count == 0 ? "an ONNX model" : "a Whisper model");
  if (speech_count == 0) refuse_flags({"weights"}, "any but a Whisper model");
  if (language_count > 1) refuse_flags({"adapter", "projector"}, "several language models");
  if (language_count + speech_count == sources.size())
    refuse_flags({"max-batch", "batch-axis", "run-timeout"},
                 speech_count == 0 ? "a language model" : "a Whisper model");
  return sources;
}

// Empty unless it is a folder. A path that is absolute is never taken for a name on the hub.
std::string resolve_folder(const std::string& operand) {
  const std::unique_ptr<char, void (*)(void*)> path(realpath((operand + "/.").c_str(), nullptr), std::free);
  return path && !operand.empty() ? path.get() : "";
}

// The models in the folder that is the operand; none if the operands are models.
std::vector<serve::Source> read_folder(Operands operands) {
  for (const std::string& operand : operands) {
    const std::string folder = resolve_folder(operand);
    if (folder.empty()) continue;
    std::vector<serve::Source> sources = load_server().list_folder(folder);
    if (sources.empty()) continue;
    if (operands.size() > 1) {
      throw UsageError(fmt::format(
          "{} is a folder of models, so it must be the only operand; put links to the others in it",
          operand));
    }
    refuse_flags({"adapter", "projector"}, "a folder of models");
    return sources;
  }
  return {};
}

// A variable that is empty by mistake must not leave the server open.
std::string read_key() {
  const char* variable = std::getenv(kKeyVariable);
  if (!was_given("api-key") && variable == nullptr) return "";
  std::string key = was_given("api-key") ? FLAGS_api_key : variable;
  if (key.empty() ||
      !std::all_of(key.begin(), key.end(), [](unsigned char byte) { return std::isgraph(byte) != 0; })) {
    throw UsageError(fmt::format("{} must be printable ASCII, without spaces and not empty",
                                 was_given("api-key") ? "--api-key" : kKeyVariable));
  }
  return key;
}

// One that a browser would never send would allow nothing.
std::vector<std::string> read_origins() {
  std::vector<std::string> origins = every_value("allow-origin");
  for (const std::string& origin : origins) {
    const size_t scheme = origin.find("://");
    const bool is_origin = scheme != std::string::npos && origin.size() > scheme + 3 &&
                           origin.find_first_of("/*?#, ", scheme + 3) == std::string::npos;
    if (!is_origin && origin != "*" && origin != "null")
      throw UsageError(
          fmt::format("--allow-origin needs SCHEME://HOST, SCHEME://HOST:PORT or *, but got \"{}\"", origin));
  }
  return origins;
}

std::vector<std::string> read_hosts() {
  std::vector<std::string> hosts = every_value("allow-host");
  for (const std::string& host : hosts) {
    if (host != "*" && host.find_first_of("/*?#, ") != std::string::npos)
      throw UsageError(fmt::format("--allow-host needs a host's name or *, but got \"{}\"", host));
  }
  return hosts;
}

uint32_t within(std::string_view flag, uint32_t value, uint32_t lowest = 1, uint32_t highest = UINT16_MAX) {
  if (value >= lowest && value <= highest) return value;
  throw UsageError(fmt::format("--{} must be from {} to {}", flag, lowest, highest));
}

void announce(const std::vector<serve::Source>& sources, const std::string& url, bool json) {
  std::vector<std::string> names;
  std::string list;
  for (const serve::Source& source : sources)
    list += (list.empty() ? "" : ", ") + names.emplace_back(source.name);
  display(stderr, "doppio: serving {} at {}\n", list, url);
  if (json) print_json(Json::object({{"url", url}, {"models", names}}));
  std::fflush(stdout);
}

serve::Settings read_serve_flags(Operands operands) {
  const std::vector<serve::Source> in_folder = read_folder(operands);
  const std::vector<serve::Source> sources = in_folder.empty() ? read_sources(operands) : in_folder;
  LanguageOptions options = language_options_from_flags();
  prefer_gpu(options.model);
  if (FLAGS_max_batch == 1) refuse_flags({"batch-axis"}, "--max-batch 1");
  options.batch = within("cache-contexts", FLAGS_cache_contexts);
  return {.models = sources,
          .folder = in_folder.empty() ? "" : resolve_folder(operands[0]),
          .options = options,
          .weights = FLAGS_weights,
          .max_batch = within("max-batch", FLAGS_max_batch),
          .batch_axis = FLAGS_batch_axis,
          .run_timeout = std::chrono::seconds(within("run-timeout", FLAGS_run_timeout)),
          .shares_cache = FLAGS_share_cache,
          .host = FLAGS_host,
          .port = static_cast<uint16_t>(within("port", FLAGS_port, 0)),
          .api_key = read_key(),
          .allowed_hosts = read_hosts(),
          .allowed_origins = read_origins(),
          .body_limit = size_t{within("body-limit", FLAGS_body_limit)} << 20,
          .queue_limit = within("queue-limit", FLAGS_queue_limit),
          .client_timeout = std::chrono::seconds(within("client-timeout", FLAGS_client_timeout)),
          .on_ready = [sources, json = FLAGS_json](const std::string& url) { announce(sources, url, json); },
          .on_failure = print_error};
}

int run_server(Operands operands) {
  const serve::Settings settings = read_serve_flags(operands);
  load_server().run(settings);
  return kExitDone;
}

#else

int run_server(Operands) {
  throw std::runtime_error(
      "this build has no server: rebuild doppio with -DUSE_SERVER=ON, or on Gentoo USE=server");
}

#endif

}  // namespace

Command serve_command() {
  return {.name = "serve",
          .run = run_server,
          .operands = "[NAME=]MODEL... | FOLDER",
          .fewest_operands = 1,
          .most_operands = SIZE_MAX,
          .summary = "answer OpenAI's, Anthropic's, Ollama's and KServe's requests",
          .description =
              "Serves language models, Whisper models and text encoders through OpenAI's, Anthropic's and "
              "Ollama's APIs, and ONNX models through the Open Inference Protocol. A model without a NAME is "
              "named after its file. The models in a FOLDER are loaded on first use, and idle ones are "
              "unloaded to stay within --memory-limit. /health and /metrics are for load balancers and "
              "Prometheus. SIGTERM or Ctrl-C lets the requests in progress end; a second one cuts them off.",
          .example = "doppio serve model.gguf embed=minilm/model.onnx --port 8000",
          .flags = {"host",       "port",           "api-key",        "allow-origin", "allow-host",
                    "body-limit", "queue-limit",    "client-timeout", "run-timeout",  "context",
                    "cache",      "cache-contexts", "share-cache",    "adapter",      "projector",
                    "draft",      "max-batch",      "batch-axis",     "device",       "threads",
                    "precision",  "reference",      "memory-limit",   "engine-dir",   "no-engine",
                    "weights",    "gpu-memory",     "cpu-layers",     "no-ttt",       "json"}};
}

}  // namespace doppio::cli
