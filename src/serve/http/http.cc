// cpp-httplib parses and writes the messages. The sockets are ours, because its own loop cannot drain streams
// and, in the versions that stable distributions have, cannot bound a request's head, close a connection
// whose body is unread, or tell that a client has left.
#include "serve/http/http.h"

#include <fmt/format.h>
#include <httplib.h>

#include <charconv>
#include <climits>

namespace doppio::serve {
namespace {

constexpr size_t kHeadLimit = 32 << 10;

// Versions differ in which of these are virtual, so none can say `override`.
// NOLINTBEGIN(modernize-use-override)
class Wire : public httplib::Stream {
 public:
  explicit Wire(Connection& connection) : connection_(connection) {}

  ssize_t read(char* bytes, size_t size) { return connection_.read({bytes, size}); }
  ssize_t write(const char* bytes, size_t size) {
    return connection_.write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }

  // Reading and writing do their own waiting.
  bool is_readable() const { return connection_.has_buffered(); }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }

  socket_t socket() const { return INVALID_SOCKET; }
  void get_remote_ip_and_port(std::string&, int&) const {}
  void get_local_ip_and_port(std::string&, int&) const {}

 private:
  Connection& connection_;
};
// NOLINTEND(modernize-use-override)

// One request and its response.
struct Exchange {
  Connection& connection;
  std::string path = {};
  bool is_accepted = false;
  bool has_response = false;
  bool is_reusable = false;  // Whether the connection's next byte is known to start a request.
};

// The library's callbacks have no place for it.
thread_local Exchange* current = nullptr;

Refusal too_slow() { return {kTooSlow, "the request came too slowly"}; }
Refusal closing() { return {kUnavailable, "the server is closing this connection"}; }

bool is_chunked(const httplib::Request& request) { return request.has_header("Transfer-Encoding"); }

bool has_body(const httplib::Request& request) {
  return is_chunked(request) || request.get_header_value_count("Content-Length") > 1 ||
         request.get_header_value("Content-Length").find_first_not_of('0') != std::string::npos;
}

// Zero for a body in chunks.
uint64_t declared_length(const httplib::Request& request) {
  const size_t count = request.get_header_value_count("Content-Length");
  if (count == 0 && request.get_header_value("Transfer-Encoding") == "chunked") return 0;

  const std::string text = request.get_header_value("Content-Length");
  uint64_t length = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), length);
  if (count != 1 || is_chunked(request) || error != std::errc() || end != text.data() + text.size()) {
    throw Refusal(kBadRequest, "a body needs either one valid Content-Length or Transfer-Encoding: chunked");
  }
  return length;
}

void set_stream(const httplib::Request& request, Response response, httplib::Response& target) {
  auto provider = [stream = std::move(response.stream)](size_t, httplib::DataSink& sink) {
    const Response::Send send = [&](const std::string& part) {
      if (!sink.write(part.data(), part.size())) throw client_left();
    };
    const std::string last = stream(send);
    if (!sink.write(last.data(), last.size())) return false;
    sink.done();
    return true;
  };
  // A proxy may speak HTTP/1.0, which has no chunks.
  if (request.version == "HTTP/1.0") {
    target.set_content_provider(response.content_type, std::move(provider));
  } else {
    target.set_chunked_content_provider(response.content_type, std::move(provider));
  }
}

void deliver(const httplib::Request& request, Response response, httplib::Response& target) {
  target.status = response.status;
  for (const auto& [name, value] : response.headers) target.set_header(name, value);
  if (response.stream) return set_stream(request, std::move(response), target);
  target.set_header("Content-Type", response.content_type);
  target.body = std::move(response.body);
}

Response describe_bad_head(int status) {
  if (current->connection.is_last_request()) return describe(closing(), current->path);
  if (current->connection.is_late()) return describe(too_slow(), current->path);
  return describe({status, "the request is not valid HTTP/1.1, or its head is too long"}, current->path);
}

// For a first line that the library gave up on without a word.
void write_bare(const Response& response) {
  current->connection.write(
      fmt::format("HTTP/1.1 {} \r\nConnection: close\r\nContent-Type: {}\r\nContent-Length: {}\r\n\r\n{}",
                  response.status, response.content_type, response.body.size(), response.body));
}

// For what the library refuses by itself.
httplib::Server::HandlerResponse explain(const httplib::Request& request, httplib::Response& response) {
  if (!response.body.empty()) return httplib::Server::HandlerResponse::Unhandled;
  current->is_reusable = false;
  deliver(request, describe_bad_head(response.status), response);
  return httplib::Server::HandlerResponse::Handled;
}

// Takes away what would make the library route by regular expression, compress, cut or split a message.
void prepare(httplib::Request& request) {
  current->path = std::exchange(request.path, std::string("/"));
  request.ranges.clear();
  request.headers.erase("Accept-Encoding");
  request.headers.erase("Content-Type");
}

void finish_head(const httplib::Request& request, httplib::Response& response) {
  current->has_response = true;
  if (request.version != "HTTP/1.1" || current->connection.is_last_request() ||
      response.get_header_value("Connection") == "close") {
    current->is_reusable = false;
  }
  if (current->is_reusable) return;
  response.headers.erase("Keep-Alive");
  response.headers.erase("Connection");
  response.set_header("Connection", "close");
}

template <typename Server, typename Setup>
bool process(Server& server, Wire& wire, bool& is_closed, const Setup& setup) {
  if constexpr (requires { server.process_request(wire, false, is_closed, setup); }) {
    return server.process_request(wire, false, is_closed, setup);
  } else {
    return server.process_request(wire, "", 0, "", 0, false, is_closed, setup);
  }
}

}  // namespace

class Http::Codec : public httplib::Server {
 public:
  using httplib::Server::process_request;

  Codec(Http::Handler handler, const Settings& settings)
      : handler_(std::move(handler)), body_limit_(settings.body_limit) {
    svr_sock_ = INT_MAX;  // It is never used, but without one the library ends every stream.
    set_keep_alive_timeout(settings.client_timeout.count());
    set_keep_alive_max_count(INT_MAX);
    set_payload_max_length(SIZE_MAX);
    set_error_handler(HandlerWithResponse(explain));
    set_post_routing_handler(finish_head);
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST" && has_body(request)) return HandlerResponse::Unhandled;
      answer(request, response, nullptr);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const httplib::Request& request, httplib::Response& response,
                     const httplib::ContentReader& reader) { answer(request, response, &reader); });
  }

  // Whether another request may follow.
  bool exchange(Connection& connection) {
    Exchange exchange = {connection};
    current = &exchange;
    Wire wire(connection);
    bool is_closed = false;
    const bool is_sent = process(*this, wire, is_closed, [&](httplib::Request& request) {
      // The sizes of chunks take bytes too.
      exchange.is_accepted = connection.accept_request(2 * body_limit_ + kHeadLimit);
      exchange.is_reusable = !has_body(request);
      prepare(request);
    });
    if (!exchange.has_response) write_bare(describe_bad_head(kBadRequest));
    current = nullptr;
    return is_sent && !is_closed && exchange.is_reusable;
  }

 private:
  void answer(const httplib::Request& request, httplib::Response& response,
              const httplib::ContentReader* reader) const {
    const Request ours = {
        request.method, current->path, [&](const char* name) { return request.get_header_value(name); },
        [&] { return reader != nullptr ? read_body(request, *reader) : ""; }, current->connection};
    deliver(request, current->is_accepted ? handler_(ours) : describe(closing(), ours.path), response);
  }

  // The limit holds after decompression too.
  std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader) const {
    const uint64_t length = declared_length(request);
    bool is_too_large = length > body_limit_;
    std::string body;
    body.reserve(is_too_large ? 0 : length);
    const auto append = [&](const char* bytes, size_t count) {
      is_too_large |= count > body_limit_ - body.size();
      if (!is_too_large) body.append(bytes, count);
      return !is_too_large;
    };
    if (!is_too_large && reader(append)) {
      // Old versions stop at a malformed chunk without saying so.
      current->is_reusable = !is_chunked(request);
      return body;
    }
    if (is_too_large) throw Refusal(kTooLarge, fmt::format("the body has over {} bytes", body_limit_));
    if (current->connection.is_late()) throw too_slow();
    throw Refusal(kBadRequest, "the body is cut short, or its encoding cannot be read");
  }

  Http::Handler handler_;
  size_t body_limit_;
};

Http::Http(Handler handler, const Settings& settings)
    : codec_(std::make_unique<Codec>(std::move(handler), settings)) {}

Http::~Http() = default;

void Http::converse(Connection& connection) const noexcept {
  try {
    for (bool is_open = true; is_open && connection.await_request(kHeadLimit);) {
      is_open = codec_->exchange(connection);
    }
    connection.finish();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "doppio: a connection failed: %s\n", error.what());
  }
}

}  // namespace doppio::serve
