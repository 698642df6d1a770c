#include "api/checkpoint.h"

#include <doppio/language.h>

#include "api/handles.h"
#include "api/hub.h"
#include "models/model_graph.h"

namespace doppio::api {

ModelFile import_checkpoint(const std::string& path, models::Part part) {
  return models::ModelGraph::build(models::open_checkpoint(path, part), part);
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

int doppio_is_language_model(const char* path) {
  bool result = false;
  guard([&] {
    const hub::Resolved found = locate(&required(path, "path"), hub::Need::kFormat);
    const hub::Need need = found.format == hub::Format::kGguf ? hub::Need::kCheckpoint : hub::Need::kSettings;
    result = found.is_checkpoint() && models::is_language_model(locate(path, need).path);
  });
  return result ? 1 : 0;
}
