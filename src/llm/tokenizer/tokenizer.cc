#include "llm/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "formats/utf8.h"
#include "llm/checkpoint.h"
#include "llm/tokenizer/added_tokens.h"
#include "llm/tokenizer/families.h"
#include "llm/tokenizer/steps.h"
#include "llm/tokenizer/vocabulary.h"

namespace doppio::llm {
namespace {

// Many files name only one of the tokens that their model stops with.
constexpr std::string_view kUsualEnds[] = {"<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",   "<|eom_id|>",
                                           "<|im_end|>",    "<|end|>",         "<end_of_turn>"};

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
  Parts(const gguf::Metadata& metadata, const Json& pipeline, bool usually_adds_bos)
      : vocabulary(metadata),
        steps(pipeline),
        words(make_encoder(vocabulary, pipeline["model"], metadata)),
        bos(special(metadata, keys::kBos)),
        eos(special(metadata, keys::kEos)),
        adds_bos(metadata.flag(keys::kAddsBos, usually_adds_bos) && bos != kNoToken),
        adds_eos(metadata.flag(keys::kAddsEos, false) && eos != kNoToken) {
    if (pipeline.has("added_tokens")) {
      add_listed_tokens(pipeline.items("added_tokens"));
    } else {
      add_typed_tokens(metadata);
    }
    find_ends(metadata);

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

  void add_listed_tokens(std::span<const Json> list) {
    for (const Json& entry : list) {
      if (entry.integer("id") >= vocabulary.size()) continue;  // The model has no embedding for it.
      const AddedTokens::Token token = {vocabulary.checked(entry.integer("id"), "an added token's id"),
                                        entry.flag("lstrip", false), entry.flag("rstrip", false),
                                        entry.flag("single_word", false)};
      if (entry.flag("normalized", false)) {
        normalized_tokens.add(steps.normalize(entry.string("content")), token);
      } else {
        raw_tokens.add(entry.string("content"), token);
      }
    }
  }

  void add_typed_tokens(const gguf::Metadata& metadata) {
    // GGUF cannot say that a token swallows white space, as those of Phi-3's turns do.
    const bool is_phi3 = metadata.string("general.architecture", "") == "phi3" && !steps.is_byte_level();
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      const TokenType type = vocabulary.type(id);
      if (type != TokenType::kControl && type != TokenType::kUserDefined && type != TokenType::kUnknown)
        continue;
      const std::string_view spelling = vocabulary.spelling(id);
      if (replace_invalid(spelling) != spelling) continue;
      const bool strips = is_phi3 && spelling != "<unk>" && spelling != "<s>" && spelling != "<|endoftext|>";
      raw_tokens.add(spelling, {.id = id, .strips_right = strips});
    }
  }

  void find_ends(const gguf::Metadata& metadata) {
    ends = {eos, special(metadata, keys::kEndOfTurn), special(metadata, keys::kEndOfMessage)};
    for (const std::string_view spelling : kUsualEnds) ends.push_back(vocabulary.find(spelling));
    if (metadata.has(keys::kEndTokens)) {
      for (const int64_t id : metadata.integers(keys::kEndTokens)) {
        ends.push_back(vocabulary.checked(id, keys::kEndTokens));
      }
    }
    std::erase(ends, kNoToken);
  }

  void encode_stretch(std::string_view stretch, bool is_start, std::vector<int32_t>& ids) const {
    const std::string normalized = steps.normalize(stretch);
    normalized_tokens.split(normalized, ids, [&](std::string_view part) {
      for (const std::string& word : steps.split(part, is_start && part.data() == normalized.data())) {
        words->encode(word, ids);
      }
    });
  }

  std::string_view spelling(int32_t id) const { return id == kNoToken ? "" : vocabulary.spelling(id); }

  Vocabulary vocabulary;
  Steps steps;
  std::unique_ptr<WordEncoder> words;
  int32_t bos;
  int32_t eos;
  bool adds_bos;
  bool adds_eos;
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::vector<int32_t> ends;
  std::vector<std::string> pieces;
};

bool Tokenizer::is_in(const Checkpoint& checkpoint) {
  const std::string kind = checkpoint.metadata.string("tokenizer.ggml.model", "none");
  return kind != "none" && kind != "no_vocab";
}

Tokenizer Tokenizer::load(const Checkpoint& checkpoint,
                          const std::function<void(const std::string&)>& notice) {
  const gguf::Metadata& metadata = checkpoint.metadata;
  if (!metadata.has(keys::kTokens)) {
    fail(Fault::kInvalidFile, "there is no tokeniser: a folder needs tokenizer.json, and a GGUF file {}",
         keys::kTokens);
  }
  try {
    const Implied implied = metadata.has(keys::kPipeline) ? Implied{metadata.string(keys::kPipeline), false}
                                                          : imply_pipeline(metadata, notice);
    return Tokenizer(
        std::make_shared<const Parts>(metadata, Json::parse(implied.pipeline), implied.adds_bos));
  } catch (const Error& error) {
    error.rethrow_in("the tokeniser");
  }
}

Tokenizer Tokenizer::from_parts(const gguf::Metadata& vocabulary, const Json& pipeline) {
  return Tokenizer(std::make_shared<const Parts>(vocabulary, pipeline, false));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool add_special) const {
  expect_utf8(text, "the text");
  const Parts& parts = *parts_;
  std::vector<int32_t> ids;
  parts.raw_tokens.split(text, ids, [&](std::string_view stretch) {
    parts.encode_stretch(stretch, stretch.data() == text.data(), ids);
  });
  if (!add_special) return ids;

  const bool needs_eos = parts.adds_eos && (ids.empty() || ids.back() != parts.eos);
  if (parts.adds_bos && (ids.empty() || ids.front() != parts.bos)) ids.insert(ids.begin(), parts.bos);
  if (needs_eos) ids.push_back(parts.eos);
  return ids;
}

std::string_view Tokenizer::piece(int32_t token) const {
  if (token < 0 || token >= size()) return {};
  return parts_->pieces[token];
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string bytes;
  for (const int32_t token : tokens) bytes += piece(token);
  return replace_invalid(
      std::string_view(bytes).substr(adds_space_prefix() && bytes.starts_with(' ') ? 1 : 0));
}

int32_t Tokenizer::find(std::string_view spelling) const { return parts_->vocabulary.find(spelling); }

bool Tokenizer::adds_space_prefix() const { return parts_->steps.adds_space_prefix(); }

bool Tokenizer::ends_generation(int32_t token) const { return std::ranges::count(parts_->ends, token) != 0; }

int32_t Tokenizer::size() const { return parts_->vocabulary.size(); }

std::string_view Tokenizer::bos_text() const { return parts_->spelling(parts_->bos); }

std::string_view Tokenizer::eos_text() const { return parts_->spelling(parts_->eos); }

}  // namespace doppio::llm
