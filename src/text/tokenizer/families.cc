#include "text/tokenizer/families.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/steps.h"

namespace doppio::tokenizers {
namespace {

using Patterns = std::vector<std::string>;

struct Family {
  std::vector<std::string_view> names;
  Patterns patterns;  // Each isolates its matches in what the one before left.
  bool takes_whole_words = false;
  bool adds_bos = false;
  bool is_composed = false;  // NFC.
};

constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kDigits = R"(\p{N}{1,3})";
constexpr const char* kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kCapital = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
constexpr const char* kSmall = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";

// DeepSeek's. Its first models list the letters that have a case.
constexpr const char* kLineEnd = R"([\r\n])";
constexpr const char* kAsianRun = R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)";
constexpr const char* kListedLetters =
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293}\x{295}-)"
    R"(\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A}\x{38C}\x{38E}-)"
    R"(\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-)"
    R"(\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77})"
    R"(\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-)"
    R"(\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-)"
    R"(\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4})"
    R"(\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128})"
    R"(\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184})"
    R"(\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-)"
    R"(\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06})"
    R"(\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-)"
    R"(\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";
constexpr const char* kListedPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
constexpr const char* kKanaRun = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{309F}\x{30A0}-\x{30FF}]+)";
constexpr const char* kLedWords =
    R"re([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)re"
    R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The pattern of GPT-4 and its descendants.
std::string plain_words(const char* digits) {
  return text(R"({}|{}\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})", kContraction, kLead, digits, kSpaces);
}

// The same with single digits, where a word keeps its combining marks.
std::string marked_words() {
  return text(R"({}|{}[\p{{L}}\p{{M}}]+|{}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{})", kContraction, kLead,
              kDigit, kSpaces);
}

// That of GPT-4o and its descendants, which also cuts where a capital follows a small letter.
std::string cased_words(const std::string& ending, const char* digits) {
  return text(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", kLead, kCapital,
              kSmall, ending, digits, kSpaces);
}

// Kimi's, where Chinese characters are no part of other words.
std::string cased_words_without_han() {
  const auto letter = [](const char* kind) { return text(R"((?:(?!\p{{sc:Han}}){}))", kind); };
  return text(R"(\p{{sc:Han}}+|{0}{1}*{2}+{3}?|{0}{1}+{2}*{3}?|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{5})", kLead,
              letter(kCapital), letter(kSmall), kContraction, kDigits, kSpaces);
}

// The first name of each is the one that is written.
std::vector<Family> families() {
  const std::string gpt2(kGpt2Pattern);
  return {
      {.names = {"gpt-2", "phi-2", "roberta-bpe", "granite-docling", "gigachat", "mellum", "a.x-4.0",
                 "trillion"},
       .patterns = {gpt2}},
      {.names = {"olmo", "mpt", "modern-bert"}, .patterns = {gpt2}, .is_composed = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell"}, .patterns = {kDigit, gpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon_e", "lfm2", "midm-2.0"},
       .patterns = {plain_words(kDigits)},
       .takes_whole_words = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {plain_words(kDigits)}},
      {.names = {"qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "megrez"},
       .patterns = {plain_words(kDigit)},
       .is_composed = true},
      {.names = {"glm4", "glm5"}, .patterns = {plain_words(kDigits)}, .takes_whole_words = true},
      {.names = {"qwen35"}, .patterns = {marked_words()}, .is_composed = true},
      {.names = {"tekken", "pixtral"},
       .patterns = {cased_words("", kDigit)},
       .takes_whole_words = true,
       .adds_bos = true},
      {.names = {"tekken-num3"},
       .patterns = {cased_words("", R"(\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2})")},
       .takes_whole_words = true,
       .adds_bos = true},
      {.names = {"gpt-4o", "llama4", "kanana2"},
       .patterns = {cased_words(text("{}?", kContraction), kDigits)}},
      {.names = {"kimi-k2"}, .patterns = {cased_words_without_han()}},
      {.names = {"deepseek-coder"},
       .patterns = {kLineEnd, R"(\s?\p{L}+)", R"(\s?\p{P}+)", kAsianRun, kDigit}},
      {.names = {"deepseek-llm"},
       .patterns = {kLineEnd, kListedLetters, kListedPunctuation, R"(\s+$)", kAsianRun, kDigit}},
      {.names = {"deepseek-v3", "joyai-llm"}, .patterns = {kDigits, kKanaRun, kLedWords}},
      {.names = {"superbpe"}, .patterns = {R"(\p{N}+)", R"((?=(\d{3})+(?!\d)))"}},
      {.names = {keys::kNoFamily}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

std::string describe(const Family& family) {
  std::string steps;
  for (const std::string& pattern : family.patterns) {
    steps +=
        text(R"({{"type":"Split","behavior":"Isolated","pattern":{{"Regex":{}}}}},)", quote_json(pattern));
  }
  return text(R"({{"normalizer":{},"model":{{"ignore_merges":{}}},"pre_tokenizer":{{"type":"Sequence",)"
              R"("pretokenizers":[{}{{"type":"ByteLevel","use_regex":false}}]}}}})",
              family.is_composed ? R"({"type":"NFC"})" : "null", family.takes_whole_words, steps);
}

// Older files and some writers name no family. The place of a token tells the common vocabularies.
std::string_view recognize_family(const std::vector<std::string_view>& tokens) {
  constexpr struct {
    size_t id;
    std::string_view spelling;
    std::string_view family;
  } kLandmarks[] = {{128000, "<|begin_of_text|>", "llama-bpe"},
                    {151643, "<|endoftext|>", "qwen2"},
                    {50256, "<|endoftext|>", "gpt-2"}};
  for (const auto& [id, spelling, family] : kLandmarks) {
    if (id < tokens.size() && tokens[id] == spelling) return family;
  }
  return keys::kNoFamily;
}

Implied imply_byte_level(const gguf::Metadata& metadata,
                         const std::function<void(const std::string&)>& notice) {
  std::string name = metadata.string(keys::kFamily, "");
  if (name.empty() || name == keys::kNoFamily) name = recognize_family(metadata.strings(keys::kTokens));
  if (name == keys::kNoFamily && notice) {
    notice(text("the file does not name its pre-tokeniser ({}); using llama.cpp's default", keys::kFamily));
  }
  for (Family& family : families()) {
    if (std::ranges::count(family.names, name) == 0) continue;
    family.is_composed = metadata.flag(keys::kIsComposed, family.is_composed);
    return {describe(family), family.adds_bos};
  }
  fail(Fault::kUnsupported, "the pre-tokeniser \"{}\" ({}) is not supported", name, keys::kFamily);
}

Implied imply_sentence_piece(const gguf::Metadata& metadata) {
  const bool adds_space = metadata.flag(keys::kAddsSpace, true);
  const bool has_scheme = metadata.has(keys::kPrependScheme);
  // Without a scheme, the space comes before every stretch of text, even one that starts with a space.
  const char* prefix = adds_space && !has_scheme ? R"(,{"type":"Prepend","prepend":" "})" : "";
  const std::string scheme = metadata.string(keys::kPrependScheme, "never");
  return {
      text(R"({{"model":{{"by_score":true,"byte_fallback":true,"fuse_unk":true,"unk_token":"<unk>"}},)"
           R"("normalizer":{{"type":"Sequence","normalizers":[{}{}]}},)"
           R"("pre_tokenizer":{{"type":"Metaspace","replacement":"{}","prepend_scheme":{},"split":false}}}})",
           metadata.flag(keys::kIsComposed, false) ? R"({"type":"NFC"})" : "null", prefix, kSpaceMark,
           quote_json(adds_space ? scheme : "never")),
      true};
}

// SentencePiece's spelling, with a list of merges in place of the scores. Some files wrongly ask for no BOS.
Implied imply_listed_merges() {
  return {text(R"({{"model":{{"byte_fallback":true,"fuse_unk":true,"unk_token":"<unk>"}},)"
               R"("normalizer":{{"type":"Replace","pattern":{{"String":" "}},"content":"{}"}}}})",
               kSpaceMark),
          true, true};
}

// As families() spells it: a file may have line ends and other characters as they are.
std::string with_escapes(std::string_view pattern) {
  std::string escaped;
  while (!pattern.empty()) {
    const Character next = first_character(pattern);
    escaped +=
        next.size > 1 ? text(R"(\x{{{:X}}})", static_cast<uint32_t>(next.code)) : std::string(1, pattern[0]);
    pattern.remove_prefix(next.size);
  }
  return replace_all(replace_all(escaped, "\r", R"(\r)"), "\n", R"(\n)");
}

// Nothing, if a step does more than isolate matches.
Patterns patterns_of(const Json& pipeline) {
  Patterns patterns;
  for (const Json* step : flatten_steps(pipeline["pre_tokenizer"])) {
    const std::string& type = step->string("type");
    if (type == "ByteLevel" && !step->flag("add_prefix_space", false)) {
      if (step->flag("use_regex", true)) patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits" && step->flag("individual_digits", false)) {
      patterns.emplace_back(kDigit);
    } else if (type == "Split" &&
               step->string("behavior") == (step->flag("invert", false) ? "Removed" : "Isolated")) {
      patterns.push_back(with_escapes((*step)["pattern"].string("Regex", "")));
    } else {
      return {};
    }
  }
  return patterns;
}

}  // namespace

Implied imply_pipeline(const gguf::Metadata& metadata,
                       const std::function<void(const std::string&)>& notice) {
  const std::string model = metadata.string(keys::kModel);
  const bool names_gemma4 =
      metadata.string(keys::kFamily, "") == keys::kGemma4 && metadata.has(keys::kMerges);
  if (model == keys::kGemma4 || names_gemma4) return imply_listed_merges();
  if (model == keys::kByteLevel) return imply_byte_level(metadata, notice);
  if (model == keys::kSentencePiece) return imply_sentence_piece(metadata);
  fail(Fault::kUnsupported, "the kind \"{}\" ({}) is not supported", model, keys::kModel);
}

std::string family_of(const Json& pipeline) {
  const Patterns patterns = patterns_of(pipeline);
  const bool takes_whole_words = pipeline["model"].flag("ignore_merges", false);
  std::string_view name = keys::kNoFamily;
  for (const Family& family : families()) {
    if (family.patterns != patterns) continue;
    if (family.takes_whole_words == takes_whole_words) return std::string(family.names[0]);
    name = family.names[0];
  }
  return std::string(name);
}

}  // namespace doppio::tokenizers
