// The hub's protocol, as huggingface_hub speaks it.
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>
#include <thread>
#include <utility>

#include "core/build.h"
#include "core/error.h"
#include "core/file.h"
#include "core/file_ledger.h"
#include "hub/curl/http.h"
#include "hub/curl/partial_blob.h"
#include "hub/variables.h"

namespace doppio::hub {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr size_t kLongestAnswer = size_t{64} << 20;
constexpr int kMostPages = 1000;
constexpr int kMostTries = 5;
constexpr milliseconds kFirstDelay(250);
constexpr seconds kLongestDelay(60);
constexpr milliseconds kPollPeriod(50);

// Zero unless `digits` is a positive number.
seconds parse_seconds(const std::string& digits) {
  int count = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), count);
  return seconds(std::max(count, 0));
}

std::string read_token_file() {
  std::string path = path_variable({"HF_TOKEN_PATH"});
  if (path.empty() && !hub_home().empty()) path = hub_home() + "/token";
  if (access(path.c_str(), R_OK) != 0) return {};
  try {
    const FileLedger::OwnState not_an_input;
    return std::string(characters_of(MappedFile::open(path)->bytes()));
  } catch (const Error& error) {
    error.rethrow_in(path);
  }
}

std::string find_token() {
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) token = read_token_file();
  constexpr const char* kSpace = " \t\r\n";
  token.erase(0, token.find_first_not_of(kSpace)).erase(token.find_last_not_of(kSpace) + 1);
  if (!std::ranges::all_of(token, [](char character) { return character > ' ' && character <= '~'; }))
    reject("the hub's token must be one word of printable ASCII; see $HF_TOKEN and the file $HF_HOME/token");
  return token;
}

HttpOptions http_options_for(const RemoteOptions& options) {
  constexpr seconds kOptionalTimeout(2);
  constexpr seconds kUsualTimeout(15);
  std::string endpoint = first_variable({"HF_ENDPOINT"});
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  endpoint.erase(endpoint.find_last_not_of('/') + 1);

  const seconds chosen = parse_seconds(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}));
  const seconds stall = options.is_optional ? kOptionalTimeout : chosen > seconds(0) ? chosen : kUsualTimeout;
  return {endpoint, find_token(), std::min(stall, kUsualTimeout), stall, options.poll};
}

class CurlRemote : public Remote {
 public:
  explicit CurlRemote(const RemoteOptions& options)
      : options_(options), settings_(http_options_for(options)), http_(settings_) {}

  std::string latest_commit() override {
    std::string commit;
    ask(api_url("revision/main"), [&](std::string_view answer) { commit = parse_commit(answer); });
    return commit;
  }

  Listing list(const std::string& commit) override {
    Listing listing;
    bool has_hashes = true;
    std::string url = api_url(text("tree/{}?recursive=true&expand=false", commit));
    for (int pages = 0; has_hashes && !url.empty(); ++pages) {
      if (pages == kMostPages) fail(Fault::kLimit, "its list of files has over {} pages", kMostPages);
      ask(url, [&](std::string_view answer) {
        has_hashes = add_tree_page(answer, listing);
        url = parse_next_page(http_.header("Link"));
      });
      if (url.starts_with('/')) url.insert(0, http_.origin());
    }
    if (!has_hashes) fail_as_gated();
    return listing;
  }

  void fetch(const Transfer& transfer, FunctionRef<void(uint64_t)> advance) override {
    bool has_waited = false;
    const BlobLock lock(transfer.lock, [&] {
      if (!std::exchange(has_waited, true))
        options_.notice(text("waiting for another process that is downloading {}", transfer.name));
      sleep(kPollPeriod);
    });
    std::error_code failure;
    if (std::filesystem::file_size(transfer.blob, failure) == transfer.file.size) return;

    // With no lock, two processes must not write one file.
    const std::string own = lock.is_held() ? "" : text(".{:08x}", std::random_device()());
    PartialBlob partial(text("{}{}.incomplete", transfer.blob, own), transfer.file, options_.poll);
    // What an earlier try left may be the damaged part, so there is a second.
    for (int tries = 0; tries < 2; ++tries) {
      fill(partial, transfer, advance);
      if (partial.finish(transfer.blob)) return;
    }
    fail(Fault::kIo, "what {} sent does not have the hash that it listed", http_.origin());
  }

 private:
  std::string api_url(const std::string& route) const {
    return text("{}/api/models/{}/{}", settings_.endpoint, options_.repository, route);
  }

  void sleep(milliseconds duration) const {
    for (; duration > milliseconds(0); duration -= kPollPeriod) {
      options_.poll();
      std::this_thread::sleep_for(kPollPeriod);
    }
  }

  void ask(const std::string& url, FunctionRef<void(std::string_view)> parse) {
    std::string answer;
    const auto receive = [&](uint64_t, std::string_view piece) {
      if (answer.size() > kLongestAnswer)
        fail(Fault::kLimit, "the hub's answer is over {} bytes", kLongestAnswer);
      answer += piece;
    };
    for (int failures = 1;; ++failures) {
      const Response response = http_.get(url, 0, receive);
      has_answered_ |= response.status != 0;
      if (response.is_success()) break;
      wait_or_fail(response, failures);
      answer.clear();
    }
    try {
      parse(answer);
    } catch (const Error& error) {
      error.rethrow_in(text("{} does not answer as a hub does", http_.origin()));
    }
  }

  // A try that gets further than any before it does not count against the limit.
  void fill(PartialBlob& partial, const Transfer& transfer, FunctionRef<void(uint64_t)> advance) {
    const std::string url = text("{}/{}/resolve/{}/{}", settings_.endpoint, options_.repository,
                                 transfer.commit, Http::escape(transfer.name));
    const auto receive = [&](uint64_t offset, std::string_view piece) {
      partial.write(offset, piece);
      advance(partial.size());
      options_.poll();
    };
    partial.expect_room();
    advance(partial.size());
    uint64_t furthest = partial.size();
    for (int failures = 0; !partial.is_whole();) {
      Response response = http_.get(url, partial.size(), receive);
      if (partial.is_whole()) return;
      if (response.is_success()) response.failure = "the file ended early";
      failures = partial.size() > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, partial.size());
      wait_or_fail(response, failures);
    }
  }

  void wait_or_fail(const Response& response, int failures) {
    const bool is_busy = response.status == 408 || response.status == 429 || response.status >= 500;
    const seconds asked = parse_seconds(http_.header("Retry-After"));
    // If the hub has never answered, the network is more likely down than unsteady.
    has_answered_ |= response.status != 0;
    const int most_tries = options_.is_optional ? 1 : has_answered_ ? kMostTries : 2;
    if (response.is_final || (response.failure.empty() && !is_busy) || failures >= most_tries ||
        asked > kLongestDelay)
      fail_with(response);
    if (asked > seconds(0)) options_.notice(text("the hub asks for a pause of {} s", asked.count()));
    sleep(std::max<milliseconds>(kFirstDelay * (1 << (failures - 1)), asked));
  }

  [[noreturn]] void fail_as_gated() const {
    fail(Fault::kIo, "it is gated: accept its terms at {}/{}, and {}", http_.origin(), options_.repository,
         settings_.token.empty() ? "set $HF_TOKEN to a token of that account"
                                 : "check that the token is that account's and may read gated models");
  }

  // The hub answers for a private model as for one that does not exist.
  [[noreturn]] void fail_with(const Response& response) const {
    if (!response.failure.empty())
      fail(Fault::kIo, "cannot download from {}: {}", http_.origin(), response.failure);
    const std::string code = http_.header("X-Error-Code");
    const std::string message = http_.header("X-Error-Message");
    if (code == "GatedRepo") fail_as_gated();
    if (response.status == 401 && message.starts_with("Invalid credentials"))
      fail(Fault::kIo, "{} refuses the token; replace it, in $HF_TOKEN or the file $HF_HOME/token",
           http_.origin());
    if (response.is_from_endpoint &&
        (code == "RepoNotFound" || (code.empty() && (response.status == 401 || response.status == 404)))) {
      fail(Fault::kIo, "it is no path here, nor on {}: check its spelling or, if it is private, {}",
           http_.origin(), settings_.token.empty() ? "set $HF_TOKEN" : "that the token may read it");
    }
    fail(Fault::kIo, "{} answered {}{}{:.300}{}", http_.origin(), response.status,
         message.empty() ? "" : ": ", message,
         response.status == 429   ? "; try again later"
         : response.status == 403 ? "; check its spelling, and that $HF_TOKEN may read it"
                                  : "");
  }

  RemoteOptions options_;
  HttpOptions settings_;
  Http http_;
  bool has_answered_ = false;
};

std::unique_ptr<Remote> connect(const RemoteOptions& options) {
  return std::make_unique<CurlRemote>(options);
}

}  // namespace
}  // namespace doppio::hub

extern "C" __attribute__((visibility("default"))) const void* doppio_module_curl() {
  static const doppio::hub::DownloadModule module = {doppio::kBuildId, doppio::hub::connect};
  return &module;
}
