#include "api/task_loader.h"

#include "api/engine.h"
#include "api/hub.h"
#include "api/modules.h"
#include "api/options.h"
#include "api/preprocessor.h"
#include "backends/cpu/backend.h"

namespace doppio::api {
namespace {

std::vector<Port> list_ports(const Ports& ports) {
  std::vector<Port> list;
  list.reserve(ports.size());
  for (size_t index = 0; index < ports.size(); ++index) list.push_back(ports[index]);
  return list;
}

tasks::Runner runner_of(const std::shared_ptr<const doppio_model>& model) {
  if (!model->session) model->check_supported();
  return {{model, &*model->session}, list_ports(model->inputs), list_ports(model->outputs)};
}

}  // namespace

TaskLoader::TaskLoader(const doppio_model_options* given, const doppio_preprocessor_options* images,
                       const doppio_model* loaded)
    : given_(read_options(given)),
      options_(resolve(given_, Workload::kLanguage)),
      images_(images),
      loaded_(loaded) {}

hub::Resolved TaskLoader::locate(const std::string& model, hub::Need need) const {
  return api::locate(model, need, given_);
}

tasks::Runner TaskLoader::open(const hub::Resolved& model, models::Part part) const {
  if (loaded_ != nullptr) return runner_of({loaded_, [](const doppio_model*) {}});
  return runner_of(load_model_or_engine(model, given_, part));
}

std::shared_ptr<const media::Preprocessor> TaskLoader::load_preprocessor(
    const std::string& model_path) const {
  return api::load_preprocessor(model_path, read_options(images_));
}

Backends TaskLoader::create_backends() const { return api::create_backends(options_); }

Backends create_backends(const ModelOptions& options) {
  return {cpu::create_backend(options), create_backend(options)};
}

}  // namespace doppio::api
