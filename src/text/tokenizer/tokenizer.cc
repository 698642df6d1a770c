#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/families.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

// After "tokenizer.".
constexpr std::string_view kHarmlessTokenizerKeys[] = {
    // What is for other tasks.
    "chat_template.*", "chat_templates", "ggml.*_token_id", "ggml.*_token_ids", "ggml.add_sep_token",
    "ggml.clean_spaces", "ggml.token_type_count",
    // What is read elsewhere or for another kind of tokeniser, or repeats what was read.
    "chat_template", "ggml.suppress_tokens", "ggml.model", "ggml.pre", "ggml.merges", "ggml.scores",
    "ggml.add_space_prefix", "ggml.added_tokens", "huggingface.json",
    // What is off.
    "ggml.add_*_token=false", "ggml.normalizer.*=false", "ggml.remove_extra_whitespaces=false",
    R"(ggml.metaspace.prepend_scheme="never")"};

// As "<tool_call>" and "[INST]" are, and words and runs of white space are not.
bool is_marker(std::string_view spelling) {
  if (spelling.starts_with('<') && spelling.ends_with('>')) return true;
  const auto is_letter = [](char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; };
  return std::ranges::any_of(spelling, is_letter) && !is_letter(spelling[0]) && !spelling.starts_with(' ') &&
         !spelling.starts_with(kSpaceMark);
}

// A template may put such a token together, as in "<|" + role + "|>".
bool names_role(std::string_view spelling) {
  const std::string lower = to_lower_case(spelling);
  return std::ranges::any_of(std::array{"system", "user", "assistant"},
                             [&](const char* role) { return lower.find(role) != std::string::npos; });
}

// A token with a character that stands for no byte is spelled as it is.
std::string bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const Character character = first_character(rest);
    const std::optional<char> byte = byte_of_character(character.code);
    if (!byte) return std::string(spelling);
    bytes += *byte;
    rest.remove_prefix(character.size);
  }
  return bytes;
}

std::string byte_named(std::string_view spelling) {
  unsigned char byte = 0;
  if (spelling.size() != 6 || !spelling.starts_with("<0x") ||
      std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) {
    fail(Fault::kInvalidFile, "the byte token \"{}\" must look like <0x0A>", spelling);
  }
  return std::string(1, static_cast<char>(byte));
}

std::string piece_of(std::string_view spelling, TokenType type, bool is_byte_level) {
  if (type == TokenType::kByte) return byte_named(spelling);
  if (type != TokenType::kNormal && type != TokenType::kUserDefined) return {};
  if (!is_byte_level) return replace_all(spelling, kSpaceMark, " ");
  return type == TokenType::kNormal ? bytes_of_spelling(spelling) : std::string(spelling);
}

std::unique_ptr<WordEncoder> make_encoder(const Vocabulary& vocabulary, const Json& model,
                                          const gguf::Metadata& metadata) {
  const std::string kind = kind_of_model(model);
  if (kind == "BPE") return make_byte_pair_encoder(vocabulary, model, metadata);
  if (kind == "WordPiece") return make_word_piece_encoder(vocabulary, model);
  if (kind == "Unigram") return make_unigram_encoder(vocabulary, model);
  fail(Fault::kUnsupported, "expected a BPE, WordPiece or Unigram model, found {}", kind);
}

}  // namespace

std::string kind_of_model(const Json& model) {
  if (model["vocab"].is_array()) return model.string("type", "Unigram");
  return model.string("type", model.has("max_input_chars_per_word") ? "WordPiece" : "BPE");
}

Vocabulary::Vocabulary(const gguf::Metadata& metadata) : spellings_(metadata.strings(keys::kTokens)) {
  storage_ = metadata.entries().find(keys::kTokens)->second;
  if (spellings_.empty() || spellings_.size() > INT32_MAX) {
    fail(Fault::kInvalidFile, "a vocabulary cannot have {} tokens", spellings_.size());
  }
  types_ = metadata.has(keys::kTypes) ? metadata.integers(keys::kTypes)
                                      : Integers(spellings_.size(), static_cast<int64_t>(TokenType::kNormal));
  if (types_.size() != spellings_.size()) {
    fail(Fault::kInvalidFile, "there are {} tokens, but {} token types", spellings_.size(), types_.size());
  }

  ids_.reserve(spellings_.size());
  for (int32_t id = 0; id < size(); ++id) {
    if (type(id) < TokenType::kNormal || type(id) > TokenType::kByte) {
      fail(Fault::kInvalidFile, "token {} has the unknown type {}", id, types_[id]);
    }
    ids_.emplace(spellings_[id], id);
  }
}

int32_t Vocabulary::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? kNoToken : found->second;
}

size_t Vocabulary::longest_spelling(int64_t count) const {
  constexpr size_t kLongest = 512;
  size_t longest = 1;
  for (int32_t id = 0; id < std::min<int64_t>(count, size()); ++id) {
    longest = std::max(longest, spellings_[id].size());
    if (longest > kLongest) fail(Fault::kLimit, "token {} is longer than {} bytes", id, kLongest);
  }
  return longest;
}

int32_t Vocabulary::checked(int64_t id, std::string_view what) const {
  if (id < 0 || id >= size())
    fail(Fault::kInvalidFile, "{} is {}, but there are {} tokens", what, id, size());
  return static_cast<int32_t>(id);
}

struct Tokenizer::Parts {
  Parts(const gguf::Metadata& metadata, const Json& pipeline, const Implied& implied)
      : vocabulary(metadata),
        steps(pipeline),
        words(make_encoder(vocabulary, pipeline["model"], metadata)),
        bos(special(metadata, keys::kBos)),
        eos(special(metadata, keys::kEos)),
        unknown(vocabulary.find(pipeline["model"].string("unk_token", ""))),
        adds_bos((metadata.flag(keys::kAddsBos, implied.adds_bos) || implied.needs_bos) && bos != kNoToken),
        adds_eos(metadata.flag(keys::kAddsEos, false) && eos != kNoToken) {
    find_ends(metadata);
    name_special_tokens(metadata);
    if (pipeline.has("added_tokens")) {
      add_listed_tokens(pipeline.items("added_tokens"), pipeline.flag("split_special_tokens", false));
    } else {
      add_typed_tokens(metadata);
    }
    if (metadata.has(keys::kControlTokens)) {
      listed_controls.emplace();
      for (const std::string_view spelling : metadata.strings(keys::kControlTokens))
        listed_controls->push_back(vocabulary.find(spelling));
    }

    pieces.reserve(vocabulary.size());
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      pieces.push_back(piece_of(vocabulary.spelling(id), vocabulary.type(id), steps.is_byte_level()));
    }
  }

  int32_t special(const gguf::Metadata& metadata, const char* key) const {
    // Some writers say "none" with -1.
    const int64_t id = metadata.integer(key, kNoToken);
    return id == kNoToken || id == UINT32_MAX ? kNoToken : vocabulary.checked(id, key);
  }

  void add_listed_tokens(std::span<const Json> list, bool skips_special) {
    for (const Json& entry : list) {
      if (entry.integer("id") >= vocabulary.size()) continue;  // The model has no embedding for it.
      if (skips_special && entry.flag("special", false)) continue;
      const AddedTokens::Token token = {vocabulary.checked(entry.integer("id"), "an added token's id"),
                                        entry.flag("lstrip", false), entry.flag("rstrip", false),
                                        entry.flag("single_word", false)};
      added.push_back(token.id);
      if (entry.flag("normalized", false)) {
        normalized_tokens.add(steps.normalize(entry.string("content")), token);
      } else {
        raw_tokens.add(entry.string("content"), token);
      }
    }
  }

  void add_typed_tokens(const gguf::Metadata& metadata) {
    const Integers stripping =
        metadata.has(keys::kStripping) ? metadata.integers(keys::kStripping) : Integers();
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      const TokenType type = vocabulary.type(id);
      const bool is_typed =
          type == TokenType::kControl || type == TokenType::kUserDefined || type == TokenType::kUnknown;
      const std::string_view spelling = vocabulary.spelling(id);
      if (!is_typed && std::ranges::count(keys::kUsualEnds, spelling) == 0) continue;
      if (replace_invalid(spelling) != spelling) continue;
      raw_tokens.add(spelling, {.id = id, .strips_right = std::ranges::count(stripping, id) > 0});
      added.push_back(id);
    }
  }

  void find_ends(const gguf::Metadata& metadata) {
    ends = {eos, special(metadata, keys::kEndOfTurn), special(metadata, keys::kEndOfMessage)};
    // A folder, whose special tokens are known by name, lists every end.
    if (!metadata.has(keys::kSpecialTokens)) {
      for (const std::string_view spelling : keys::kUsualEnds) ends.push_back(vocabulary.find(spelling));
    }
    for (const char* key : {keys::kEndTokens, keys::kAllEos}) {
      for (const int64_t id : metadata.has(key) ? metadata.integers(key) : Integers())
        ends.push_back(vocabulary.checked(id, key));
    }
    // In gpt-oss's format, <|end|> closes one message of a reply, such as its reasoning.
    const std::array closing = {vocabulary.find("<|return|>"), vocabulary.find("<|call|>")};
    if (std::ranges::count(closing, kNoToken) == 0) {
      std::erase(ends, vocabulary.find("<|end|>"));
      ends.insert(ends.end(), closing.begin(), closing.end());
    }
    std::erase(ends, kNoToken);
    if (!metadata.has(keys::kStopStrings)) return;
    for (const std::string_view stop : metadata.strings(keys::kStopStrings)) stop_strings.emplace_back(stop);
  }

  void name_special_tokens(const gguf::Metadata& metadata) {
    if (metadata.has(keys::kSpecialTokens)) {
      const Json named = Json::parse(metadata.string(keys::kSpecialTokens));
      for (const auto& [name, token] : named.as_members(keys::kSpecialTokens))
        special_tokens[name] = token.as_string(name);
      return;
    }
    for (const auto& [name, key] : keys::kSpecialTokenIds) {
      const int64_t id = metadata.integer(key, kNoToken);
      if (id >= 0 && id < vocabulary.size())
        special_tokens[name] = replace_invalid(vocabulary.spelling(static_cast<int32_t>(id)));
    }
  }

  std::vector<int32_t> find_markers(std::string_view template_text) const {
    std::vector<int32_t> found;
    AddedTokens markers;
    for (const int32_t id : added) {
      if (!is_marker(vocabulary.spelling(id))) continue;
      markers.add(vocabulary.spelling(id), {.id = id});
      if (names_role(vocabulary.spelling(id))) found.push_back(id);
    }
    markers.split(
        template_text, [](int32_t, std::string_view) { return true; }, found, [](std::string_view) {});
    return found;
  }

  // `controls` is empty if nothing is quoted.
  std::vector<int32_t> encode(const MarkedText& text, const std::vector<bool>& controls) const {
    std::vector<int32_t> ids;
    const auto split = [&](const AddedTokens& tokens, const MarkedText& subject,
                           FunctionRef<void(std::string_view)> visit) {
      const auto accepts = [&](int32_t id, std::string_view spelled) {
        // A normalised token may start with a space, which a message may have supplied.
        if (spelled.starts_with(kSpaceMark) && !vocabulary.spelling(id).starts_with(kSpaceMark))
          spelled.remove_prefix(kSpaceMark.size());
        return controls.empty() || !controls[id] || !subject.quotes_any(spelled);
      };
      tokens.split(subject.view(), accepts, ids, visit);
    };
    split(raw_tokens, text, [&](std::string_view stretch) {
      const MarkedText normalized = controls.empty() || normalized_tokens.is_empty()
                                        ? steps.normalize(stretch)
                                        : steps.normalize_marked(text.part(stretch));
      split(normalized_tokens, normalized, [&](std::string_view part) {
        const bool is_start = stretch.data() == text.view().data() && part.data() == normalized.view().data();
        for (const std::string& word : steps.split(part, is_start)) encode_word(word, controls, ids);
      });
    });
    return ids;
  }

  void surround(std::vector<int32_t>& ids) const {
    const bool needs_eos = adds_eos && (ids.empty() || ids.back() != eos);
    if (adds_bos && (ids.empty() || ids.front() != bos)) ids.insert(ids.begin(), bos);
    if (needs_eos) ids.push_back(eos);
  }

  // In some vocabularies, merges lead from plain text to a control token. That is spelled out again, a
  // character at a time.
  void encode_word(std::string_view word, const std::vector<bool>& controls,
                   std::vector<int32_t>& ids) const {
    const size_t start = ids.size();
    words->encode(word, ids);
    const auto is_control = [&](int32_t id) { return id != unknown && controls[id]; };
    if (controls.empty() || std::none_of(ids.data() + start, ids.data() + ids.size(), is_control)) return;

    const std::vector<int32_t> merged(ids.data() + start, ids.data() + ids.size());
    ids.resize(start);
    for (const int32_t id : merged) {
      if (!is_control(id)) ids.push_back(id);
      for (std::string_view rest = is_control(id) ? vocabulary.spelling(id) : ""; !rest.empty();) {
        const size_t size = first_character(rest).size;
        words->encode(rest.substr(0, size), ids);
        rest.remove_prefix(size);
      }
    }
    const int32_t* left = std::find_if(ids.data() + start, ids.data() + ids.size(), is_control);
    if (left != ids.data() + ids.size()) {
      reject("a message has the control token \"{}\", which the vocabulary cannot spell as text",
             replace_invalid(vocabulary.spelling(*left)));
    }
  }

  Vocabulary vocabulary;
  Steps steps;
  std::unique_ptr<WordEncoder> words;
  int32_t bos;
  int32_t eos;
  int32_t unknown;
  bool adds_bos;
  bool adds_eos;
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::vector<int32_t> added;  // Those of both.
  std::optional<std::vector<int32_t>> listed_controls;
  std::vector<int32_t> ends;
  std::vector<std::string> stop_strings;
  std::map<std::string, std::string> special_tokens;
  std::vector<std::string> pieces;
};

bool Tokenizer::is_in(const gguf::Metadata& metadata) {
  const std::string kind = metadata.string("tokenizer.ggml.model", "none");
  return kind != "none" && kind != "no_vocab";
}

Tokenizer Tokenizer::load(const gguf::Metadata& metadata,
                          const std::function<void(const std::string&)>& notice) {
  if (!metadata.has(keys::kTokens)) {
    fail(Fault::kInvalidFile, "there is no tokeniser: a folder needs tokenizer.json, and a GGUF file {}",
         keys::kTokens);
  }
  try {
    const Implied implied = metadata.has(keys::kPipeline) ? Implied{metadata.string(keys::kPipeline), false}
                                                          : imply_pipeline(metadata, notice);
    auto parts = std::make_shared<const Parts>(metadata, Json::parse(implied.pipeline), implied);
    metadata.refuse_unread("tokenizer.", kHarmlessTokenizerKeys);
    return Tokenizer(std::move(parts));
  } catch (const Error& error) {
    error.rethrow_in("the tokeniser");
  }
}

Tokenizer Tokenizer::from_parts(const gguf::Metadata& vocabulary, const Json& pipeline) {
  return Tokenizer(std::make_shared<const Parts>(vocabulary, pipeline, Implied{}));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool add_special) const {
  expect_utf8(text, "the text");
  std::vector<int32_t> ids = parts_->encode(std::string(text), {});
  if (add_special) parts_->surround(ids);
  return ids;
}

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text, bool add_special) const {
  expect_utf8(text, "the text");
  std::vector<int32_t> ids = parts_->encode({std::string(text), true}, find_controls(""));
  if (add_special) parts_->surround(ids);
  return ids;
}

int32_t Tokenizer::opening() const { return parts_->adds_bos ? parts_->bos : kNoToken; }

std::vector<bool> Tokenizer::find_controls(std::string_view template_text) const {
  const Parts& parts = *parts_;
  std::vector<int32_t> chosen = parts.ends;
  for (const auto& [name, token] : parts.special_tokens) chosen.push_back(find(token));
  std::erase_if(chosen, [&](int32_t id) { return !is_marker(spelling(id)); });
  for (const int32_t id : parts.listed_controls ? *parts.listed_controls : parts.find_markers(template_text))
    chosen.push_back(id);
  std::ranges::sort(chosen);

  std::vector<bool> controls(size());
  for (const int32_t id : parts.added) {
    const TokenType type = parts.vocabulary.type(id);
    controls[id] =
        type == TokenType::kControl || type == TokenType::kUnknown || std::ranges::binary_search(chosen, id);
  }
  return controls;
}

std::vector<int32_t> Tokenizer::encode_chat(const MarkedText& text, const std::vector<bool>& controls) const {
  return parts_->encode(text, controls);
}

std::string_view Tokenizer::piece(int32_t token) const {
  if (token < 0 || token >= size()) return {};
  return parts_->pieces[token];
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string bytes;
  for (const int32_t token : tokens) bytes += piece(token);
  return replace_invalid(
      std::string_view(bytes).substr(drops_first_space() && bytes.starts_with(' ') ? 1 : 0));
}

int32_t Tokenizer::find(std::string_view spelling) const { return parts_->vocabulary.find(spelling); }

std::string_view Tokenizer::spelling(int32_t token) const {
  return token < 0 || token >= size() ? "" : parts_->vocabulary.spelling(token);
}

bool Tokenizer::drops_first_space() const { return parts_->steps.drops_first_space(); }

bool Tokenizer::ends_generation(int32_t token) const { return std::ranges::count(parts_->ends, token) != 0; }

int32_t Tokenizer::size() const { return parts_->vocabulary.size(); }

const std::vector<std::string>& Tokenizer::stop_strings() const { return parts_->stop_strings; }

const std::map<std::string, std::string>& Tokenizer::special_tokens() const { return parts_->special_tokens; }

}  // namespace doppio::tokenizers
