// Who holds which pages of the key-value cache. A full page is also indexed by its tokens and the page before
// it, so sequences that start alike share it, and it stays findable after its last holder until it is reused.
#pragma once

#include <array>
#include <list>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "graph/operators/language.h"

namespace doppio::generate {

constexpr int64_t kPageSize = PagedAttention::kPageSize;

class PagePool {
 public:
  using Page = int32_t;
  using Tokens = std::span<const int32_t, kPageSize>;
  static constexpr Page kNone = -1;

  // What a full page holds: `tokens` after the page `previous`. Only sequences with one key share a page.
  struct Content {
    Page previous;
    Tokens tokens;
    std::string_view cache_key;
    std::string images = {};  // The digests of those that have tokens in it.
  };

  explicit PagePool(int64_t page_count) : capacity_(page_count) {}

  // Pages that nobody holds.
  int64_t available() const;

  // One of those; the host's memory for a page is only touched once, so empty pages that were used before go
  // first, then new ones, and remembered ones last.
  Page take();
  void release(Page page);

  // Takes a share of the page with this content, if there is one.
  Page share(const Content& content);

  // Says that `page` now has this content. The caller also holds the previous page.
  void remember(Page page, const Content& content);

  // A name for the tokens up to the end of a page that has been remembered. It is never zero.
  uint64_t prefix_of(Page page) const { return entries_[page].prefix; }

 private:
  // A prefix is named by a number that is never used again, so forgetting a page orphans those after it.
  // A first page has the prefix zero, and the cache key.
  using Key = std::tuple<uint64_t, std::string, std::array<int32_t, kPageSize>, std::string>;

  struct Entry {
    int holders = 0;
    uint64_t prefix = 0;
    bool is_indexed = false;
    std::map<Key, Page>::iterator in_index = {};
    std::list<Page>::iterator in_idle = {};
  };

  Key key_of(const Content& content) const;

  int64_t capacity_;
  uint64_t last_prefix_ = 0;
  std::vector<Entry> entries_;  // Of the pages that have ever been taken.
  std::vector<Page> empty_;
  std::list<Page> idle_;  // Remembered but not held, the longest first.
  std::map<Key, Page> index_;
};

}  // namespace doppio::generate
