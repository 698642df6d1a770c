#include "text/grammar/token_trie.h"

#include <algorithm>

#include "formats/utf8.h"

namespace doppio::grammar {
namespace {

constexpr uint8_t kNotPlain = TokenTrie::kLong + 1;

// A character that is cut short counts, since a plain one can always complete it.
uint8_t plain_length(std::string_view bytes, const CharacterSet& plain) {
  const size_t whole = complete_prefix(bytes);
  size_t length = whole < bytes.size() ? 1 : 0;
  for (bytes = bytes.substr(0, whole); !bytes.empty(); ++length) {
    const Character character = first_character(bytes);
    if (!character.is_valid || !plain.contains(character.code, character.code)) return kNotPlain;
    bytes.remove_prefix(character.size);
  }
  return static_cast<uint8_t>(std::min<size_t>(length, TokenTrie::kLong));
}

}  // namespace

// It also leaves out the line ends that "." does not match.
CharacterSet plain_characters() {
  return CharacterSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, 0x9F}, {0x2028, 0x2029}}).inverted();
}

std::string_view text_of_token(const tokenizers::Tokenizer& tokenizer, int32_t token) {
  const std::string_view bytes = tokenizer.piece(token);
  const auto is_reserved = [](uint8_t byte) { return byte == kTokenMark || byte == kUnusedByte; };
  if (bytes.size() > TokenTrie::kMaxDepth || std::ranges::any_of(bytes, is_reserved)) return {};
  return tokenizer.ends_generation(token) ? std::string_view() : bytes;
}

TokenTrie::TokenTrie(const tokenizers::Tokenizer& tokenizer)
    : no_token_(tokenizer.size()), plain_masks_(kLong + 1, std::vector<uint32_t>(no_token_ / 32 + 1)) {
  const CharacterSet plain = plain_characters();
  std::vector<Entry> entries;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.ends_generation(token)) end_tokens_.push_back(token);
    const std::string_view bytes = text_of_token(tokenizer, token);
    if (bytes.empty()) continue;
    longest_ = std::max(longest_, static_cast<uint32_t>(bytes.size()));
    entries.push_back({bytes, static_cast<uint32_t>(token), plain_length(bytes, plain)});
    for (size_t length = entries.back().length; length <= kLong; ++length) allow(plain_masks_[length], token);
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& left, const Entry& right) { return left.bytes < right.bytes; });
  add_nodes(entries);
}

void TokenTrie::add_nodes(std::span<const Entry> sorted) {
  struct Branch {
    std::span<const Entry> entries;  // They share depth + 1 bytes.
    uint16_t depth;
    uint8_t length;
  };
  std::vector<Branch> pending;
  const auto add_branches = [&](std::span<const Entry> entries, uint16_t depth) {
    const size_t first = pending.size();
    while (!entries.empty()) {
      size_t count = 0;
      uint8_t length = 0;
      for (; count < entries.size() && entries[count].bytes[depth] == entries[0].bytes[depth]; ++count)
        length = std::max(length, entries[count].length);
      const auto place = std::find_if(pending.begin() + static_cast<ptrdiff_t>(first), pending.end(),
                                      [&](const Branch& other) { return other.length > length; });
      pending.insert(place, {entries.first(count), depth, length});
      entries = entries.subspan(count);
    }
  };

  std::vector<uint32_t> ancestors;
  const auto close_below = [&](size_t depth) {
    for (; ancestors.size() > depth; ancestors.pop_back())
      nodes_[ancestors.back()].end = static_cast<uint32_t>(nodes_.size());
  };

  add_branches(sorted, 0);
  while (!pending.empty()) {
    auto [entries, depth, length] = pending.back();
    pending.pop_back();
    close_below(depth);
    Node node{0, no_token_, depth, static_cast<uint8_t>(entries[0].bytes[depth]), length};
    for (; !entries.empty() && entries[0].bytes.size() == depth + 1U; entries = entries.subspan(1)) {
      if (node.token == no_token_)
        node.token = entries[0].token;
      else
        twins_.push_back({entries[0].token, node.token});
    }
    ancestors.push_back(static_cast<uint32_t>(nodes_.size()));
    nodes_.push_back(node);
    add_branches(entries, depth + 1);
  }
  close_below(0);
}

}  // namespace doppio::grammar
