// Finding a model's files, and downloading them.
#include "api/hub.h"

#include <doppio/engine.h>
#include <doppio/hub.h>

#include <algorithm>

#include "api/configuration.h"
#include "api/handles.h"
#include "api/modules.h"
#include "core/build_hints.h"
#include "formats/printable.h"

namespace doppio::api {
namespace {

static_assert(static_cast<int>(hub::Format::kOnnxParts) == DOPPIO_FORMAT_ONNX_PARTS);
static_assert(static_cast<int>(hub::Need::kPipeline) == DOPPIO_NEED_PIPELINE);

const hub::DownloadModule& open_curl() {
  return *static_cast<const hub::DownloadModule*>(open_entry("curl"));
}

// The result refers to `given`.
hub::Downloads downloads_for(const doppio_pull_options& given) {
  const bool has_curl = std::ranges::any_of(
      built_modules(), [](const BuiltModule& module) { return std::string_view(module.name) == "curl"; });
  const auto notice = [&given](const std::string& message) {
    if (given.notice != nullptr) given.notice(given.user, printable(message).c_str());
  };
  const auto progress = [&given](const hub::Progress& now) {
    const doppio_download download = {now.file.c_str(), now.done, now.total};
    if (given.progress != nullptr && given.progress(given.user, &download) != 0)
      fail(Fault::kCancelled, "the download was cancelled");
  };
  return {has_curl ? open_curl : nullptr,
          text("this build cannot download: {}", hint_to_enable("curl", "USE_CURL")), notice, progress};
}

doppio_status give_local_model(decltype(&hub::pull) find, const char* model,
                               const doppio_pull_options* options, const doppio_local_model** local) {
  const auto body = [&] {
    thread_local hub::Resolved found;
    thread_local doppio_local_model view;
    const doppio_local_model*& result = required(local, "result");
    const doppio_pull_options given = read_options(options);
    if (static_cast<unsigned>(given.need) > DOPPIO_NEED_PIPELINE)
      reject("there is no need {}", static_cast<int>(given.need));
    found = find(&required(model, "name"), static_cast<hub::Need>(given.need), downloads_for(given));
    view = {found.path.c_str(), static_cast<doppio_format>(found.format)};
    result = &view;
  };
  return guard(body, model);
}

}  // namespace

hub::Resolved locate(const std::string& model, hub::Need need, const doppio_model_options& given) {
  const doppio_pull_options options = {sizeof options, {}, given.download, given.notice, given.user};
  return hub::resolve(model, need, downloads_for(options));
}

std::string locate_path(const std::string& model, hub::Need need, const doppio_model_options& given) {
  try {
    return locate(model, need, given).path;
  } catch (const Error& error) {
    error.rethrow_in(model);
  }
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_pull(const char* name, const doppio_pull_options* options,
                          const doppio_local_model** local) {
  return give_local_model(hub::pull, name, options, local);
}

doppio_status doppio_resolve_model(const char* model, const doppio_pull_options* options,
                                   const doppio_local_model** local) {
  return give_local_model(hub::resolve, model, options, local);
}

doppio_status doppio_find_model(const char* name, const char** path) {
  const auto body = [&] {
    thread_local std::string found;
    const char*& result = required(path, "result");
    found = hub::find_model(&required(name, "name"));
    result = found.c_str();
  };
  return guard(body, name);
}
