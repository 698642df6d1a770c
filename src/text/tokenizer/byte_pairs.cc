#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <queue>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

constexpr size_t kNone = SIZE_MAX;

// A part of a word, in a linked list. One that has merged into its left neighbour has no text.
struct Symbol {
  std::string_view text;
  int32_t id;
  size_t previous = kNone;
  size_t next = kNone;
};

struct Merge {
  double rank;  // The lowest goes first.
  int32_t id;
};

struct Candidate {
  Merge merge;
  size_t left;
  size_t size;  // Of both texts; it differs once either has merged with something else.

  bool operator<(const Candidate& other) const {
    return merge.rank != other.merge.rank ? merge.rank > other.merge.rank : left > other.left;
  }
};

uint64_t pair_key(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

class BytePairEncoder : public WordEncoder {
 public:
  BytePairEncoder(const Vocabulary& vocabulary, const Json& model, const gguf::Metadata& metadata)
      : vocabulary_(vocabulary),
        takes_whole_words_(model.flag("ignore_merges", false)),
        fuses_unknown_(model.flag("fuse_unk", false)),
        suffix_(model.string("end_of_word_suffix", "")) {
    if (model.real("dropout", 0) != 0 || !model.string("continuing_subword_prefix", "").empty()) {
      fail(Fault::kUnsupported, "BPE with dropout or a subword prefix is not supported");
    }
    if (model.has("unk_token")) unknown_ = vocabulary.find(model.string("unk_token"));

    bytes_.fill(kNoToken);
    if (model.flag("byte_fallback", false)) {
      for (size_t byte = 0; byte < bytes_.size(); ++byte)
        bytes_[byte] = vocabulary.find(text("<0x{:02X}>", byte));
    }

    if (model.flag("by_score", false)) {
      read_scores(metadata);
    } else {
      read_merges(metadata);
    }
  }

  void encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const int32_t whole = takes_whole_words_ ? vocabulary_.find(word) : kNoToken;
    if (whole != kNoToken && vocabulary_.type(whole) == TokenType::kNormal) {
      ids.push_back(whole);
      return;
    }

    std::vector<Symbol> symbols = characters_of(word);
    merge_all(symbols);
    bool follows_unknown = false;
    for (const Symbol& symbol : symbols) {
      if (symbol.text.empty()) continue;
      const bool is_unknown = symbol.id == kNoToken && !has_bytes_of(symbol.text);
      if (symbol.id != kNoToken) {
        ids.push_back(symbol.id);
      } else if (!is_unknown) {
        for (const unsigned char byte : symbol.text) ids.push_back(bytes_[byte]);
      } else if (unknown_ != kNoToken && !(follows_unknown && fuses_unknown_)) {
        ids.push_back(unknown_);
      }
      follows_unknown = is_unknown;
    }
  }

 private:
  void read_scores(const gguf::Metadata& metadata) {
    scores_ = metadata.reals(keys::kScores);
    if (std::ssize(scores_) != vocabulary_.size()) {
      fail(Fault::kInvalidFile, "there are {} tokens, but {} scores", vocabulary_.size(), scores_.size());
    }
    if (std::ranges::any_of(scores_, [](float score) { return std::isnan(score); })) {
      fail(Fault::kInvalidFile, "a token's score is not a number");
    }
  }

  void read_merges(const gguf::Metadata& metadata) {
    const std::vector<std::string_view> lines = metadata.strings(keys::kMerges);
    merges_.reserve(lines.size());
    for (size_t rank = 0; rank < lines.size(); ++rank) {
      if (!add_merge(lines[rank], static_cast<double>(rank))) {
        fail(Fault::kInvalidFile, "the merge \"{}\" does not join two tokens into a third", lines[rank]);
      }
    }
  }

  // A space separates the two tokens, but they may hold a few of their own.
  bool add_merge(std::string_view line, double rank) {
    constexpr int kMaxSpaces = 256;
    size_t space = line.find(' ', 1);
    for (int count = 0; space != kNone && count < kMaxSpaces; ++count, space = line.find(' ', space + 1)) {
      const int32_t left = vocabulary_.find(line.substr(0, space));
      const int32_t right = vocabulary_.find(line.substr(space + 1));
      const int32_t both = vocabulary_.find(std::string(line).erase(space, 1));
      if (left == kNoToken || right == kNoToken || both == kNoToken) continue;
      merges_[pair_key(left, right)] = {rank, both};
      return true;
    }
    return false;
  }

  bool has_bytes_of(std::string_view characters) const {
    return std::ranges::all_of(characters, [&](unsigned char byte) { return bytes_[byte] != kNoToken; });
  }

  std::vector<Symbol> characters_of(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    while (!word.empty()) {
      const std::string_view character = word.substr(0, first_character(word).size);
      word.remove_prefix(character.size());
      const int32_t id = word.empty() && !suffix_.empty() ? vocabulary_.find(std::string(character) + suffix_)
                                                          : vocabulary_.find(character);
      // Hugging Face's library drops what it cannot spell at all, and lets the neighbours merge.
      if (id == kNoToken && scores_.empty() && unknown_ == kNoToken && !has_bytes_of(character)) continue;
      symbols.push_back({character, id});
    }
    for (size_t index = 1; index < symbols.size(); ++index) {
      symbols[index - 1].next = index;
      symbols[index].previous = index - 1;
    }
    return symbols;
  }

  std::optional<Merge> find_merge(const Symbol& left, const Symbol& right) const {
    if (scores_.empty()) {
      const auto found = merges_.find(pair_key(left.id, right.id));
      return found == merges_.end() ? std::nullopt : std::optional(found->second);
    }
    const int32_t id = vocabulary_.find({left.text.data(), left.text.size() + right.text.size()});
    if (id == kNoToken || vocabulary_.type(id) != TokenType::kNormal) return std::nullopt;
    return Merge{-scores_[id], id};
  }

  void merge_all(std::vector<Symbol>& symbols) const {
    std::priority_queue<Candidate> queue;
    const auto size_of_pair = [&](const Symbol& left) {
      return left.text.empty() || left.next == kNone ? 0 : left.text.size() + symbols[left.next].text.size();
    };
    const auto consider = [&](size_t index) {
      if (index == kNone || symbols[index].next == kNone) return;
      if (const auto merge = find_merge(symbols[index], symbols[symbols[index].next])) {
        queue.push({*merge, index, size_of_pair(symbols[index])});
      }
    };
    for (size_t index = 0; index < symbols.size(); ++index) consider(index);

    while (!queue.empty()) {
      const Candidate best = queue.top();
      queue.pop();
      Symbol& left = symbols[best.left];
      if (size_of_pair(left) != best.size) continue;

      Symbol& right = symbols[left.next];
      left = {{left.text.data(), best.size}, best.merge.id, left.previous, right.next};
      right.text = {};
      if (left.next != kNone) symbols[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
  }

  const Vocabulary& vocabulary_;
  bool takes_whole_words_;
  bool fuses_unknown_;
  std::string suffix_;  // Of a word's last token.
  int32_t unknown_ = kNoToken;
  std::array<int32_t, 256> bytes_;
  std::vector<float> scores_;
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace

std::unique_ptr<WordEncoder> make_byte_pair_encoder(const Vocabulary& vocabulary, const Json& model,
                                                    const gguf::Metadata& metadata) {
  return std::make_unique<BytePairEncoder>(vocabulary, model, metadata);
}

}  // namespace doppio::tokenizers
