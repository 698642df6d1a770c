#include "hub/curl/http.h"

#include <charconv>
#include <exception>

#include "core/build.h"
#include "core/error.h"
#include "hub/variables.h"

namespace doppio::hub {
namespace {

constexpr int kMostRedirects = 10;
constexpr long kPartialContent = 206;

CURL* open_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) fail(Fault::kIo, "libcurl cannot start");
  return handle;
}

// "https://host", with a port unless it is the scheme's own. Empty unless `url` is HTTP or HTTPS.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(parsed.get(), which, &value, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owned(value, curl_free);
    return std::string(value != nullptr ? value : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return {};
  return text("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

// libcurl reads every other proxy variable itself. It skips this one because, in a CGI program, a client can
// set it.
std::string upper_case_proxy() {
  return first_variable({"http_proxy", "REQUEST_METHOD"}).empty() ? first_variable({"HTTP_PROXY"}) : "";
}

bool is_final(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT;
}

}  // namespace

// No exception may pass through libcurl, so the callbacks keep theirs here.
struct Http::Request {
  static size_t on_data(char* data, size_t /*size*/, size_t count, void* user) {
    auto& self = *static_cast<Request*>(user);
    return self.keep_error([&] { self.take({data, count}); }) ? count : 0;
  }

  static int on_progress(void* user, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Request*>(user);
    return self.keep_error(self.http.options_.poll) ? 0 : 1;
  }

  bool keep_error(FunctionRef<void()> work) {
    try {
      if (!error) work();
    } catch (...) {
      error = std::current_exception();
    }
    return !error;
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(http.handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  void take(std::string_view piece) {
    constexpr uint64_t kLongestErrorPage = 1 << 20;
    if (Response{status()}.is_success()) {
      receive(first_offset() + received, piece);
    } else if (received > kLongestErrorPage) {
      fail(Fault::kIo, "{} answered {}, with no end", http.origin(), status());
    }
    received += piece.size();
  }

  uint64_t first_offset() const {
    constexpr std::string_view kUnit = "bytes ";
    if (status() != kPartialContent) return 0;
    const std::string range = http.header("Content-Range");
    uint64_t offset = UINT64_MAX;
    if (range.starts_with(kUnit))
      std::from_chars(range.data() + kUnit.size(), range.data() + range.size(), offset);
    if (offset != wanted_offset && offset != 0) fail(Fault::kIo, "{} sent another part of it", http.origin());
    return offset;
  }

  Http& http;
  uint64_t wanted_offset;
  Receive receive;
  uint64_t received = 0;
  std::exception_ptr error = nullptr;
};

template <typename Value>
void Http::set(CURLoption option, Value value) {
  const CURLcode code = curl_easy_setopt(handle_.get(), option, value);
  if (code != CURLE_OK) fail(Fault::kIo, "libcurl refuses an option: {}", curl_easy_strerror(code));
}

Http::Http(HttpOptions options) : options_(std::move(options)), handle_(open_handle(), curl_easy_cleanup) {
  origin_ = origin_of(options_.endpoint);
  if (origin_.empty()) reject("$HF_ENDPOINT must be a URL that starts with https:// or http://");
  set(CURLOPT_USERAGENT, text("doppio/{}", kBuildId).c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Or a name server that does not answer would outlast the timeout.
  set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(options_.connect_timeout.count()));
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(options_.stall_timeout.count()));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_BUFFERSIZE, 1L << 19);
  set(CURLOPT_WRITEFUNCTION, Request::on_data);
  set(CURLOPT_XFERINFOFUNCTION, Request::on_progress);
  choose_certificates();
}

// A company's proxy has its own, which these variables name for Python and for the curl command.
void Http::choose_certificates() {
  const std::string file = first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  const std::string folder = first_variable({"SSL_CERT_DIR"});
  if (!file.empty()) set(CURLOPT_CAINFO, file.c_str());
  if (file.empty() && !folder.empty()) set(CURLOPT_CAPATH, folder.c_str());
}

// Redirects are followed here, so that the token's rule does not depend on libcurl's version.
Response Http::get(const std::string& url, uint64_t offset, Receive receive) {
  std::string next = url;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string origin = origin_of(next);
    if (origin.empty() || (origin_.starts_with("https:") && !origin.starts_with("https:")))
      fail(Fault::kIo, "{} points to an address that is not {}", origin_, origin.empty() ? "HTTP" : "HTTPS");

    Response response = get_once(next, offset, receive);
    const char* location = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &location);
    if (location == nullptr || !response.failure.empty()) return response;
    next = location;
  }
  fail(Fault::kIo, "{} redirects more than {} times", origin_, kMostRedirects);
}

Response Http::get_once(const std::string& url, uint64_t offset, Receive receive) {
  Response response = {.is_from_endpoint = origin_of(url) == origin_};
  const std::string credentials = "Authorization: Bearer " + options_.token;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      response.is_from_endpoint && !options_.token.empty() ? curl_slist_append(nullptr, credentials.c_str())
                                                           : nullptr,
      curl_slist_free_all);
  const std::string proxy = url.starts_with("http:") ? upper_case_proxy() : "";
  Request request = {*this, offset, receive};
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_RANGE, offset > 0 ? text("{}-", offset).c_str() : nullptr);
  set(CURLOPT_PROXY, proxy.empty() ? nullptr : proxy.c_str());
  set(CURLOPT_WRITEDATA, &request);
  set(CURLOPT_XFERINFODATA, &request);

  char message[CURL_ERROR_SIZE] = "";
  set(CURLOPT_ERRORBUFFER, message);
  set(CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(handle_.get());
  // libcurl may use both while it closes a connection, when this call's variables are gone.
  set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  set(CURLOPT_NOPROGRESS, 1L);
  if (request.error) std::rethrow_exception(request.error);

  response.status = request.status();
  if (code != CURLE_OK) response.failure = message[0] != '\0' ? message : curl_easy_strerror(code);
  response.is_final = is_final(code);
  return response;
}

std::string Http::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::string Http::escape(std::string_view path) {
  std::string escaped;
  for (size_t start = 0; start <= path.size();) {
    const std::string part(path.substr(start, path.find('/', start) - start));
    const std::unique_ptr<char, void (*)(void*)> coded(curl_easy_escape(nullptr, part.c_str(), 0), curl_free);
    if (!coded) throw std::bad_alloc();
    escaped += text("{}{}", start == 0 ? "" : "/", coded.get());
    start += part.size() + 1;
  }
  return escaped;
}

}  // namespace doppio::hub
