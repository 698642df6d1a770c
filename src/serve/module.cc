#include "serve/module.h"

#include "serve/heap.h"
#include "serve/http/http.h"
#include "serve/http/listener.h"
#include "serve/models/folder.h"
#include "serve/routes.h"

namespace doppio::serve {
namespace {

// Beyond the queue's, for health checks, refusals and clients between requests.
constexpr size_t kSpareConnections = 512;

void answer(Connection& connection, Routes& routes, const Settings& settings) {
  try {
    const auto respond = [&](const Request& request) { return routes.respond(request); };
    converse(connection, respond, settings.body_limit);
  } catch (const std::exception& error) {
    settings.on_failure(std::string("a connection failed: ") + error.what());
  }
}

void run(const Settings& settings) {
  limit_arenas();
  // A port that is taken is reported before a long load, but nobody can connect until after it.
  Listener listener(settings.host, settings.port);
  Models models(settings);
  Routes routes(models, settings, Access(settings, listener.is_loopback(), listener.port()));
  if (!listener.is_loopback() && settings.api_key.empty()) {
    settings.options.model.notice(
        "there is no API key, so whoever can reach this machine can use the models");
  }

  listener.open();
  settings.on_ready(listener.url());
  listener.serve([&](Connection& connection) { answer(connection, routes, settings); },
                 [&] { routes.tidy(); },
                 settings.queue_limit + Queue::spare_places(settings.queue_limit) + kSpareConnections,
                 settings.client_timeout);
}

}  // namespace
}  // namespace doppio::serve

const doppio::serve::Module* doppio_module_server() {
  static constexpr doppio::serve::Module kModule = {DOPPIO_SERVER_BUILD_ID, doppio::serve::run,
                                                    doppio::serve::list_folder_of_models};
  return &kModule;
}
