// Finding a model's files, and downloading them.
#include "api/hub.h"

#include <doppio/engine.h>
#include <doppio/language.h>

#include "api/handles.h"
#include "hub/local.h"
#include "models/checkpoint.h"

namespace doppio::api {

hub::Resolved locate(const std::string& model, hub::Need need, const doppio_model_options& /*given*/) {
  return hub::resolve(model, need);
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

doppio_status doppio_find_model(const char* name, const char** path) {
  const auto body = [&] {
    thread_local std::string found;
    const char*& result = required(path, "result");
    const std::optional<std::string> local = hub::find_local(&required(name, "name"));
    found = local ? *local : locate(name, hub::Need::kAnyModel).path;
    result = found.c_str();
  };
  return guard(body, name);
}

int doppio_is_language_model(const char* path) {
  bool result = false;
  guard([&] {
    result = locate(&required(path, "path"), hub::Need::kFormat).is_checkpoint() &&
             models::is_language_model(locate(path, hub::Need::kSettings).path);
  });
  return result ? 1 : 0;
}
