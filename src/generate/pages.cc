#include "generate/pages.h"

namespace doppio::generate {

int64_t PagePool::available() const {
  return capacity_ - std::ssize(entries_) + std::ssize(empty_) + std::ssize(idle_);
}

PagePool::Page PagePool::take() {
  Page page = kNone;
  if (!empty_.empty()) {
    page = empty_.back();
    empty_.pop_back();
  } else if (std::ssize(entries_) < capacity_) {
    page = static_cast<Page>(entries_.size());
    entries_.emplace_back();
  } else if (!idle_.empty()) {
    page = idle_.front();
    idle_.pop_front();
    index_.erase(entries_[page].in_index);
  } else {
    fail(Fault::kInternal, "the cache has no page left");
  }
  entries_[page] = {.holders = 1};
  return page;
}

void PagePool::release(Page page) {
  Entry& entry = entries_[page];
  if (--entry.holders > 0) return;
  if (entry.is_indexed) {
    entry.in_idle = idle_.insert(idle_.end(), page);
  } else {
    empty_.push_back(page);
  }
}

PagePool::Key PagePool::key_of(const Content& content) const {
  std::array<int32_t, kPageSize> tokens{};
  std::copy(content.tokens.begin(), content.tokens.end(), tokens.begin());
  if (content.previous == kNone) return {0, std::string(content.cache_key), tokens, content.images};
  return {entries_[content.previous].prefix, std::string(), tokens, content.images};
}

PagePool::Page PagePool::share(const Content& content) {
  const auto match = index_.find(key_of(content));
  if (match == index_.end()) return kNone;
  Entry& entry = entries_[match->second];
  if (entry.holders++ == 0) idle_.erase(entry.in_idle);
  return match->second;
}

void PagePool::remember(Page page, const Content& content) {
  Entry& entry = entries_[page];
  std::tie(entry.in_index, entry.is_indexed) = index_.emplace(key_of(content), page);
  // A twin that was computed meanwhile keeps the index, and lends its name to the pages that follow.
  entry.prefix = entry.is_indexed ? ++last_prefix_ : entries_[entry.in_index->second].prefix;
}

}  // namespace doppio::generate
