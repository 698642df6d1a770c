// Finding a model's files, and downloading them.
#include "api/hub.h"

#include <doppio/engine.h>

#include "api/handles.h"
#include "hub/local.h"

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
