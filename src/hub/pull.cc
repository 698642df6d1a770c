#include "hub/pull.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "hub/cache.h"
#include "hub/local.h"
#include "hub/needed_files.h"
#include "hub/remote.h"
#include "hub/variables.h"

namespace doppio::hub {
namespace {

bool is_offline() { return flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

// The message of the failure, unless the caller cancelled; empty if there is none.
std::string failure_of(FunctionRef<void()> work) {
  try {
    work();
    return {};
  } catch (const Error& error) {
    if (error.fault() == Fault::kCancelled) throw;
    return error.what();
  }
}

// Tells the caller how the download goes, but not too often.
class Reporter {
 public:
  explicit Reporter(const Downloads& downloads) : downloads_(downloads) {}

  void report() {
    reported_ = Clock::now();
    if (downloads_.progress) downloads_.progress(now);
  }

  void poll() {
    if (Clock::now() - reported_ >= std::chrono::milliseconds(50)) report();
  }

  // A progress bar makes way for the next line.
  void pause() const {
    if (downloads_.progress && now.total > 0) downloads_.progress({});
  }

  void notice(const std::string& message) const {
    pause();
    if (downloads_.notice) downloads_.notice(message);
  }

  Progress now;

 private:
  using Clock = std::chrono::steady_clock;

  const Downloads& downloads_;
  Clock::time_point reported_ = {};
};

class Pull {
 public:
  Pull(const ModelName& name, Need need, const Downloads& downloads)
      : name_(name), need_(need), downloads_(downloads), cache_(name), reporter_(downloads) {}

  Resolved run(bool wants_latest) {
    const bool has_no_hub = is_offline() || downloads_.open_module == nullptr;
    if (has_no_hub || !wants_latest) {
      if (const std::optional<Resolved> cached = find_cached(!has_no_hub)) return *cached;
    }
    if (is_offline()) fail(Fault::kIo, "{}, and $HF_HUB_OFFLINE forbids a download", lack_);
    if (has_no_hub) fail(Fault::kUnsupported, "{}, and {}", lack_, downloads_.why_no_module);

    const std::string failure = failure_of([&] { list_latest(); });
    if (failure.empty()) return download();
    const std::optional<Resolved> cached = find_cached(false);
    if (!cached) fail(Fault::kIo, "{}", failure);
    tell(text("the copy in the cache is used: {}", failure));
    return *cached;
  }

 private:
  void tell(const std::string& message) const {
    reporter_.notice(text("{}: {}", name_.repository(), message));
  }

  std::unique_ptr<Remote> connect(bool is_optional) {
    return downloads_.open_module().connect({name_.repository(), is_optional,
                                             [this](const std::string& message) { tell(message); },
                                             [this] { reporter_.poll(); }});
  }

  // Another program may have fetched only some of the files, and recorded no listing.
  std::optional<Listing> listing_of_cached(const std::string& commit, bool may_ask) {
    std::optional<Listing> listing = cache_.listing(commit);
    if (listing || !may_ask) return listing;
    failure_of([&] {
      listing = connect(true)->list(commit);
      cache_.record_listing(commit, *listing);
    });
    return listing;
  }

  // If there is none, `lack_` says why.
  std::optional<Resolved> find_cached(bool may_ask) {
    const std::string commit = cache_.commit();
    lack_ = text("it is not in the cache, {}", cache_.root());
    if (commit.empty()) return std::nullopt;

    const std::optional<Listing> listing = listing_of_cached(commit, may_ask);
    const FileNames files = listing ? names_in(*listing) : cache_.files_in_snapshot(commit);
    std::optional<Resolved> found;
    const std::string failure = failure_of([&] {
      const Choice choice = choose_in_repository(files, name_.type, need_);
      if (listing) expect_cached(commit, *listing, choice);
      if (!listing) find_needed_files(files, choice, need_, cache_.snapshot(commit));
      found = place_in(cache_.snapshot(commit), choice);
    });
    lack_ = text("in the cache, {}", failure);
    return found;
  }

  void expect_cached(const std::string& commit, const Listing& listing, const Choice& choice) const {
    const std::vector<std::string> missing = find_missing(commit, listing, choice);
    if (missing.empty()) return;
    const std::string types = list_types(cache_.files_in_snapshot(commit));
    fail(Fault::kIo, "it lacks {}{}", missing[0], types.empty() ? "" : text(" (it has {})", types));
  }

  std::vector<std::string> find_missing(const std::string& commit, const Listing& listing,
                                        const Choice& choice) const {
    std::vector<std::string> missing;
    for (const auto& name : find_needed_files(names_in(listing), choice, need_, cache_.snapshot(commit))) {
      if (!cache_.has_file(commit, name, listing.at(name))) missing.push_back(name);
    }
    return missing;
  }

  void list_latest() {
    remote_ = connect(false);
    commit_ = remote_->latest_commit();
    std::optional<Listing> recorded = cache_.listing(commit_);
    is_recorded_ = recorded.has_value();
    listing_ = recorded ? std::move(*recorded) : remote_->list(commit_);
  }

  // The cache's commit changes last, so that the one before it works until this one is whole.
  Resolved download() {
    Choice choice = choose_in_repository(names_in(listing_), name_.type, need_);
    if (need_ == Need::kFormat) return place_in(cache_.snapshot(commit_), choice);
    // A model in the cache is whole without its projector, so only a download asks for that.
    const std::optional<std::string> projector = choose_projector(names_in(listing_), choice);
    if (projector && need_ != Need::kSettings) choice.files.push_back(*projector);
    if (!is_recorded_) {
      cache_.prepare();
      cache_.record_listing(commit_, listing_);
    }
    // Types that were pulled at an earlier commit stay usable.
    for (const auto& [name, file] : listing_) {
      if (cache_.has_blob(file)) cache_.link(commit_, name, file);
    }

    try {
      while (fetch_next(find_missing(commit_, listing_, choice))) continue;
    } catch (const Error&) {
      reporter_.pause();
      throw;
    }
    reporter_.pause();
    cache_.set_commit(commit_);
    return place_in(cache_.snapshot(commit_), choice);
  }

  // An index comes first, and alone, so that the total counts the files that it names.
  bool fetch_next(const std::vector<std::string>& missing) {
    if (missing.empty()) return false;
    cache_.prepare();
    if (const auto index = std::ranges::find_if(missing, is_index); index != missing.end()) {
      fetch(*index, [](uint64_t) {});
      return true;
    }

    uint64_t bytes = 0;
    for (const std::string& name : missing) bytes += listing_.at(name).size;
    tell(text("downloading {}, {:.1f} MB, to {}",
              missing.size() == 1 ? missing[0] : text("{} files", missing.size()),
              static_cast<double>(bytes) / 1e6, cache_.root()));
    Progress& now = reporter_.now;
    now.total += bytes;
    for (const std::string& name : missing) {
      const uint64_t before = now.done;
      now.file = name;
      fetch(name, [&](uint64_t here) { now.done = before + here; });
      now.done = before + listing_.at(name).size;
      reporter_.report();
    }
    return true;
  }

  void fetch(const std::string& name, FunctionRef<void(uint64_t)> advance) {
    const ListedFile& file = listing_.at(name);
    try {
      if (!cache_.has_blob(file))
        remote_->fetch({commit_, name, file, cache_.blob(file), cache_.lock(file)}, advance);
    } catch (const Error& error) {
      error.rethrow_in(name);
    }
    cache_.link(commit_, name, file);
  }

  const ModelName& name_;
  Need need_;
  const Downloads& downloads_;
  Cache cache_;
  Reporter reporter_;
  std::string lack_;

  // Of the latest commit.
  std::unique_ptr<Remote> remote_;
  std::string commit_;
  Listing listing_;
  bool is_recorded_ = false;
};

}  // namespace

Resolved find_or_download(const ModelName& name, Need need, const Downloads& downloads) {
  return Pull(name, need, downloads).run(false);
}

Resolved download_latest(const ModelName& name, Need need, const Downloads& downloads) {
  return Pull(name, need, downloads).run(true);
}

}  // namespace doppio::hub
