// Boost.Beast parses the requests. It does no input or output, so the connection bounds their time.
#include "serve/http/http.h"

#include <fmt/format.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>

#include "serve/http/compression.h"

namespace doppio::serve {
namespace {

namespace http = boost::beast::http;

constexpr size_t kHeadLimit = Connection::kBufferSize;
constexpr unsigned kHttp11 = 11;

Refusal too_slow() { return {kTooSlow, "the request came too slowly"}; }
Refusal closing() { return {kUnavailable, "the server is closing this connection"}; }

// Without the query, and with escapes such as %20 decoded.
std::string path_of(std::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  std::string path;
  while (!target.empty()) {
    unsigned char byte = 0;
    const bool is_escape = target[0] == '%' && target.size() >= 3 &&
                           std::from_chars(&target[1], &target[1] + 2, byte, 16).ptr == &target[1] + 2;
    path += is_escape ? static_cast<char>(byte) : target[0];
    target.remove_prefix(is_escape ? 3 : 1);
  }
  return path;
}

// One request and its response.
class Exchange {
 public:
  Exchange(Connection& connection, size_t body_limit) : connection_(connection), body_limit_(body_limit) {
    parser_.header_limit(kHeadLimit);
    // Its own limit is set when the body is read, so that a missing key or route is reported first.
    parser_.body_limit(UINT64_MAX);
  }

  // Returns whether another request may follow.
  bool run(const Handler& handler) {
    try {
      read_head();
    } catch (const Refusal& refusal) {
      return send(describe(refusal, path()), /*is_reusable=*/false);
    }
    const Response response = handler({std::string(parser_.get().method_string()), path(),
                                       [this](const char* name) { return header(name); },
                                       [this] { return read_body(); }, connection_});
    // The rest of a body that was not read must not be taken for a request.
    return send(response,
                parser_.is_done() && parser_.keep_alive() && !is_old() && !connection_.is_last_request());
  }

 private:
  std::string path() const { return path_of(std::string(parser_.get().target())); }
  std::string header(const char* name) const { return std::string(parser_.get()[name]); }

  // A proxy may speak HTTP/1.0, which has no chunks.
  bool is_old() const { return parser_.get().version() < kHttp11; }

  // Gives the parser at most about `allowance` bytes, until `is_done`. Returns why it could not.
  template <typename Condition>
  boost::beast::error_code parse(size_t allowance, const Condition& is_done) {
    for (size_t count = 0; !is_done();) {
      boost::beast::error_code error = http::error::need_more;
      if (const std::string_view bytes = connection_.unread(); !bytes.empty()) {
        const size_t used = parser_.put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
        connection_.consume(used);
        count += used;
      }
      if (count > allowance) return http::error::buffer_overflow;
      if (error && (error != http::error::need_more || !connection_.receive_more())) return error;
    }
    return {};
  }

  void read_head() {
    if (parse(kHeadLimit, [&] { return parser_.is_header_done(); })) {
      if (connection_.is_last_request()) throw closing();
      if (connection_.is_late()) throw too_slow();
      throw Refusal(kBadRequest, "the request is not valid HTTP/1.1, or its head is too long");
    }
    const std::string coding = header("Transfer-Encoding");
    if (parser_.get().count("Transfer-Encoding") > 0 && !boost::beast::iequals(coding, "chunked"))
      throw Refusal(kBadRequest, "the only Transfer-Encoding that is supported is chunked");
    if (!connection_.accept_request()) throw closing();
  }

  std::string read_body() {
    if (parser_.content_length().value_or(0) > body_limit_) throw too_large(body_limit_);
    if (!parser_.is_done() && !is_old() && boost::beast::iequals(header("Expect"), "100-continue"))
      connection_.write("HTTP/1.1 100 Continue\r\n\r\n");

    parser_.body_limit(body_limit_);
    // The sizes of chunks take bytes too.
    const auto error = parse(2 * body_limit_ + kHeadLimit, [&] { return parser_.is_done(); });
    if (error == http::error::body_limit) throw too_large(body_limit_);
    if (error && connection_.is_late()) throw too_slow();
    if (error) throw Refusal(kBadRequest, "the body is cut short, or its chunks are malformed");
    return decompress(std::move(parser_.get().body()), header("Content-Encoding"), body_limit_);
  }

  std::string head_of(const Response& response, bool is_reusable) const {
    const std::string reason(http::obsolete_reason(http::int_to_status(response.status)));
    std::string head = fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason);
    const auto add = [&](std::string_view name, const auto& value) {
      head += fmt::format("{}: {}\r\n", name, value);
    };
    for (const auto& [name, value] : response.headers) add(name, value);
    if (response.status != kNoContent) add("Content-Type", response.content_type);
    if (response.status != kNoContent && !response.stream) add("Content-Length", response.body.size());
    if (response.stream && !is_old()) add("Transfer-Encoding", "chunked");
    if (is_reusable) add("Keep-Alive", fmt::format("timeout={}", connection_.timeout().count()));
    if (!is_reusable) add("Connection", "close");
    return head + "\r\n";
  }

  // An empty chunk would end the stream.
  std::string chunk_of(const std::string& part) const {
    return is_old() || part.empty() ? part : fmt::format("{:x}\r\n{}\r\n", part.size(), part);
  }

  bool send_stream(const Response& response) {
    const std::string last = response.stream([this](const std::string& part) {
      if (!connection_.write(chunk_of(part))) throw client_left();
    });
    return connection_.write(chunk_of(last), is_old() ? "" : "0\r\n\r\n");
  }

  // Returns whether another request may follow.
  bool send(const Response& response, bool is_reusable) {
    const bool has_body = parser_.get().method() != http::verb::head;
    const std::string_view body = has_body ? std::string_view(response.body) : "";
    return connection_.write(head_of(response, is_reusable), body) &&
           (!response.stream || send_stream(response)) && is_reusable;
  }

  Connection& connection_;
  size_t body_limit_;
  http::request_parser<http::string_body> parser_;
};

}  // namespace

void converse(Connection& connection, const Handler& handler, size_t body_limit) {
  for (bool is_open = true; is_open && connection.await_request();)
    is_open = Exchange(connection, body_limit).run(handler);
  connection.finish();
}

}  // namespace doppio::serve
