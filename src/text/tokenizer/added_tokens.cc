#include "text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio::tokenizers {
namespace {

// Matching takes at most this many steps for each byte of text.
constexpr size_t kMaxTokenBytes = 1024;

uint64_t edge_key(size_t node, char byte) { return uint64_t{node} << 8 | static_cast<unsigned char>(byte); }

bool is_in_word(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

bool stands_alone(std::string_view before, std::string_view after) {
  return (before.empty() || !is_in_word(last_character(before).code)) &&
         (after.empty() || !is_in_word(first_character(after).code));
}

}  // namespace

void AddedTokens::add(std::string_view content, const Token& token) {
  if (content.size() > kMaxTokenBytes) {
    fail(Fault::kLimit, "the special token {} is longer than {} bytes", token.id, kMaxTokenBytes);
  }
  if (content.empty()) return;
  size_t node = 0;
  for (const char byte : content) {
    node = edges_.try_emplace(edge_key(node, byte), nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  if (nodes_[node].id < 0) nodes_[node] = token;
}

AddedTokens::Match AddedTokens::longest_prefix(std::string_view subject, Filter accepts) const {
  Match longest = {nullptr, 0};
  size_t node = 0;
  for (size_t index = 0; index < subject.size(); ++index) {
    const auto edge = edges_.find(edge_key(node, subject[index]));
    if (edge == edges_.end()) break;
    node = edge->second;
    const int32_t id = nodes_[node].id;
    if (id >= 0 && accepts(id, subject.substr(0, index + 1))) longest = {&nodes_[node], index + 1};
  }
  return longest;
}

void AddedTokens::split(std::string_view subject, Filter accepts, std::vector<int32_t>& ids,
                        FunctionRef<void(std::string_view)> visit) const {
  size_t done = 0;
  for (size_t position = 0; position < subject.size();) {
    const auto [token, size] = longest_prefix(subject.substr(position), accepts);
    size_t begin = position;
    position += token == nullptr ? 1 : size;
    if (token == nullptr) continue;
    if (token->is_whole_word && !stands_alone(subject.substr(0, begin), subject.substr(position))) continue;

    while (token->strips_left && begin > done) {
      const Character before = last_character(subject.substr(0, begin));
      if (!is_space(before.code)) break;
      begin -= before.size;
    }
    if (begin > done) visit(subject.substr(done, begin - done));
    ids.push_back(token->id);

    // A token of white space is found even in what another has swallowed, as in Hugging Face's library.
    done = token->strips_right && done > position ? done : position;
    while (token->strips_right && done < subject.size()) {
      const Character after = first_character(subject.substr(done));
      if (!is_space(after.code)) break;
      done += after.size;
    }
  }
  if (done < subject.size()) visit(subject.substr(done));
}

}  // namespace doppio::tokenizers
