#include "api/task_loader.h"

#include "api/engine.h"
#include "api/hub.h"
#include "api/modules.h"
#include "api/options.h"
#include "backends/cpu/backend.h"

namespace doppio::api {
namespace {

std::vector<Port> list_ports(const Ports& ports) {
  std::vector<Port> list;
  list.reserve(ports.size());
  for (size_t index = 0; index < ports.size(); ++index) list.push_back(ports[index]);
  return list;
}

}  // namespace

TaskLoader::TaskLoader(const doppio_model_options* given)
    : given_(read_options(given)), options_(resolve(given_)) {}

hub::Resolved TaskLoader::locate(const std::string& model, hub::Need need) const {
  return api::locate(model, need, given_);
}

tasks::Runner TaskLoader::open(const hub::Resolved& model, models::Part part) const {
  return runner_of(load_model_or_engine(model, given_, part));
}

tasks::Backends TaskLoader::create_backends() const {
  return {cpu::create_backend(options_), create_backend(options_)};
}

tasks::Runner runner_of(const std::shared_ptr<const doppio_model>& model) {
  if (!model->session) model->check_supported();
  return {{model, &*model->session}, list_ports(model->inputs), list_ports(model->outputs)};
}

}  // namespace doppio::api
