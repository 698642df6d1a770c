#include "serve/routes.h"

#include <fmt/format.h>
#include <strings.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "serve/heap.h"

namespace doppio::serve {
namespace {

// The server listens only once its models are loaded, and no longer when it drains.
Response report_live(const Call&) { return {R"({"live":true})"}; }
Response report_ready(const Call&) { return {R"({"ready":true})"}; }

uint64_t resident_bytes() {
  uint64_t size = 0;
  uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

Response report_metrics(const Call& call) {
  Metrics& metrics = call.metrics;
  for (const ModelCard* card : call.models.cards()) metrics.clear_gauges(card->label);
  for (const Models::Resident& resident : call.models.residents()) {
    const ServedModel& model = *resident.model;
    metrics.set(Metric::kModelBytes, model.card.label, model.bytes);
    if (model.language) {
      const doppio_language_activity activity = model.language->activity();
      metrics.set(Metric::kRunningSequences, model.card.label, activity.running);
      metrics.set(Metric::kWaitingSequences, model.card.label, activity.waiting);
      metrics.set(Metric::kCacheTokens, model.card.label, activity.cache_tokens);
      metrics.set(Metric::kHeldCacheTokens, model.card.label, activity.held_tokens);
      metrics.set(Metric::kPreemptions, model.card.label, activity.preemptions);
      metrics.set(Metric::kDraftedTokens, model.card.label, activity.drafted_tokens);
      metrics.set(Metric::kAcceptedTokens, model.card.label, activity.accepted_tokens);
    } else if (model.batcher) {
      const Batcher::Counts counts = model.batcher->counts();
      metrics.set(Metric::kRuns, model.card.label, counts.runs);
      metrics.set(Metric::kRunInputs, model.card.label, counts.inputs);
    }
  }
  metrics.set(Metric::kResidentBytes, "", resident_bytes());
  return {metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
}

// Anthropic's API has these two at OpenAI's paths.
bool speaks_anthropic(const Call& call) { return !call.request.header("anthropic-version").empty(); }

Response list_models_for_sender(const Call& call) {
  return speaks_anthropic(call) ? list_anthropic_models(call) : list_models(call);
}

Response describe_model_for_sender(const Call& call) {
  return speaks_anthropic(call) ? describe_anthropic_model(call) : describe_model(call);
}

struct Route {
  std::string_view method;
  std::string_view pattern;  // A star is a model's name.
  Response (*respond)(const Call&);
  bool is_public = false;  // A load balancer's probe has no key, and the chat page asks for it.
};

// The first that matches a path is taken.
constexpr Route kRoutes[] = {
    {"POST", "/v1/audio/speech", speak},
    {"POST", "/v1/audio/transcriptions", transcribe},
    {"POST", "/v1/audio/translations", translate},
    {"POST", "/v1/chat/completions", complete_chat},
    {"POST", "/v1/completions", complete_text},
    {"POST", "/v1/responses", create_response},
    {"POST", "/v1/responses/input_tokens", count_input_tokens},
    {"POST", "/v1/messages", create_message},
    {"POST", "/v1/messages/count_tokens", count_message_tokens},
    {"POST", "/v1/embeddings", embed},
    {"POST", "/v1/rerank", rerank},
    {"POST", "/v2/rerank", rerank},
    {"POST", "/rerank", rerank},
    {"POST", "/v1/classify", classify},
    {"GET", "/v1/models", list_models_for_sender},
    {"GET", "/v1/models/*", describe_model_for_sender},
    {"POST", "/api/chat", chat_as_ollama},
    {"POST", "/api/generate", generate_as_ollama},
    {"POST", "/api/embed", embed_as_ollama},
    {"POST", "/api/embeddings", embed_one_as_ollama},
    {"POST", "/api/show", show_model},
    {"GET", "/api/tags", list_tags},
    {"GET", "/api/ps", list_running},
    {"GET", "/api/version", report_ollama_version},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/v2", describe_server},
    {"GET", "/v2/health/live", report_live, true},
    {"GET", "/v2/health/ready", report_ready, true},
    {"POST", "/v2/models/*/infer", infer},
    {"GET", "/v2/models/*/ready", report_model_ready},
    {"GET", "/v2/models/*", describe_tensors},
    {"GET", "/health", report_ready, true},
    {"GET", "/metrics", report_metrics},
    {"GET", "/", show_page, true},
    {"GET", "/page/*", show_page_file, true},
};

// What the star stands for.
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return path == pattern ? std::optional(std::string_view()) : std::nullopt;
  if (path.size() < pattern.size() || !path.starts_with(pattern.substr(0, star)) ||
      !path.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return path.substr(star, path.size() - pattern.size() + 1);
}

const Route* find_route(std::string_view path) {
  for (const Route& route : kRoutes) {
    if (match(route.pattern, path)) return &route;
  }
  return nullptr;
}

// The time that it takes does not depend on how much of the key is right.
bool is_key(const std::string& given, const std::string& key) {
  size_t difference = given.size() ^ key.size();
  for (size_t index = 0; index < given.size(); ++index) difference |= given[index] ^ key[index % key.size()];
  return difference == 0;
}

void check_key(const Request& request, const std::string& key) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string header = request.header("Authorization");
  const bool has_scheme = strncasecmp(header.c_str(), kScheme.data(), kScheme.size()) == 0;
  if (!is_key(has_scheme ? header.substr(kScheme.size()) : "", key) &&
      !is_key(request.header("X-Api-Key"), key)) {
    throw Refusal(kUnauthorized, "the API key is missing or wrong; send \"Authorization: Bearer KEY\"", "",
                  "invalid_api_key");
  }
}

bool has_small_body(const Request& request) {
  constexpr uint64_t kSmallBody = 64 << 10;
  const std::string length = request.header("Content-Length");
  return !length.empty() && std::strtoull(length.c_str(), nullptr, 10) <= kSmallBody &&
         request.header("Content-Encoding").empty();
}

int status_of(const Error& error) {
  if (error.status() == DOPPIO_ERROR_CANCELLED) return kClientLeft;
  const bool is_clients = error.status() == DOPPIO_ERROR_INVALID_ARGUMENT ||
                          error.status() == DOPPIO_ERROR_UNSUPPORTED || error.status() == DOPPIO_ERROR_LIMIT;
  return is_clients ? kBadRequest : kServerError;
}

}  // namespace

// A request's place in the queue, and its entry in the metrics.
class Routes::Ticket {
 public:
  Ticket(Routes& routes, Client& client) : routes_(routes), client_(client) {}
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() { close(kClientLeft); }

  void name_route(std::string_view pattern) { route_ = pattern; }
  bool has_spare_place() const { return has_spare_place_; }

  // It comes before the body is read, so the queue bounds the memory of bodies too. But a spare place is
  // given only once a small body has come, so no upload can stall in one.
  void enter_queue(Request& request) {
    Queue& queue = routes_.queue_;
    is_queued_ = queue.enter(client_);
    if (is_queued_) return;
    if (Queue::spare_places(routes_.settings_.queue_limit) == 0 || !has_small_body(request))
      throw queue.refusal();
    request.read_body = [body = request.read_body()] { return body; };
    is_queued_ = has_spare_place_ = queue.enter_spare(client_);
    if (!is_queued_) throw queue.refusal();
  }

  // Only the first call counts.
  void close(int status) {
    if (std::exchange(is_closed_, true)) return;
    if (is_queued_) routes_.queue_.leave(client_);
    if (is_queued_) routes_.untidy_since_ = Metrics::Clock::now();
    const std::string route = label("route", std::string(route_));
    routes_.metrics_.add(Metric::kRequests, fmt::format("{},status=\"{}\"", route, status), 1);
    if (is_queued_) routes_.metrics_.observe_since(Metric::kRequestSeconds, route, start_);
  }

 private:
  Routes& routes_;
  Client& client_;
  Metrics::Clock::time_point start_ = Metrics::Clock::now();
  std::string_view route_ = "none";
  bool is_queued_ = false;
  bool has_spare_place_ = false;
  bool is_closed_ = false;
};

Response Routes::dispatch(Request request, Ticket& ticket) {
  const Route* route = find_route(request.path);
  if (route != nullptr) ticket.name_route(route->pattern);
  access_.check(request);
  if (Access::is_preflight(request)) return Access::answer_preflight(request);
  if (!settings_.api_key.empty() && (route == nullptr || !route->is_public))
    check_key(request, settings_.api_key);
  if (route == nullptr) throw Refusal(kNotFound, fmt::format("there is no route {}", request.path));

  if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
    Response response =
        describe({kWrongMethod, fmt::format("{} needs {}", request.path, route->method)}, request.path);
    response.headers.emplace_back("Allow", route->method);
    return response;
  }
  if (route->method == "POST") ticket.enter_queue(request);
  if (route->respond == report_metrics) metrics_.set(Metric::kRequestsInProgress, "", queue_.size());
  return route->respond({request, settings_, models_, metrics_, *match(route->pattern, request.path), queue_,
                         ticket.has_spare_place()});
}

// For the exception that is being handled.
Refusal Routes::explain_failure(const std::string& path) const {
  Refusal refusal(kServerError, "");
  try {
    throw;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const Error& error) {
    refusal = {status_of(error), models_.without_path(error.what())};
  } catch (const std::exception& error) {
    refusal = {kServerError, error.what()};
  }
  if (refusal.status == kServerError)
    settings_.on_failure(fmt::format("{} failed: {}", path, refusal.what()));
  return refusal;
}

// Between requests that follow each other closely, the next would only have to get the memory again.
void Routes::tidy() {
  constexpr auto kPause = std::chrono::milliseconds(250);
  models_.unload_expired();
  if (queue_.size() > 0 || untidy_since_.load() > Metrics::Clock::now() - kPause) return;
  untidy_since_ = Metrics::Clock::time_point::max();
  return_free_memory();
}

Response Routes::respond(const Request& request) {
  const auto ticket = std::make_shared<Ticket>(*this, request.client);
  Response response;
  try {
    response = dispatch(request, *ticket);
  } catch (const std::exception&) {
    response = describe(explain_failure(request.path), request.path);
  }
  access_.add_cors_headers(request, response);
  if (!response.stream) {
    ticket->close(response.status);
    return response;
  }

  // Once a stream has begun, an error can only be one of its events.
  response.stream = [this, ticket, path = request.path, stream = response.stream,
                     end_in_failure = response.end_in_failure](const Response::Send& send) {
    try {
      std::string last = stream(send);
      ticket->close(kOk);
      return last;
    } catch (const std::exception&) {
      const Refusal refusal = explain_failure(path);
      ticket->close(refusal.status);
      return end_in_failure(describe(refusal, path).body);
    }
  };
  return response;
}

}  // namespace doppio::serve
