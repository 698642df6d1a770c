#include "text/tokenizer/steps.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/pattern.h"

namespace doppio::tokenizers {
namespace {

using Words = Steps::Words;

// A file may chain steps that each lengthen the text. Real ones have under ten, and Unicode's worst is 18x.
constexpr size_t kMaxPipelineSteps = 32;
constexpr size_t kMaxGrowth = 32;
constexpr size_t kMaxInsertion = 16;

constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// The Whitespace step's words also take in joiners and circled letters.
constexpr std::string_view kWordOrSymbols =
    R"([\w\x{200C}\x{200D}\x{24B6}-\x{24E9}]+|[^\w\x{200C}\x{200D}\x{24B6}-\x{24E9}\s]+)";

// What becomes of the delimiters that a text is split at.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior behavior_named(const std::string& name) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                         "Contiguous"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) fail(Fault::kUnsupported, "the split behaviour \"{}\" is unknown", name);
  return static_cast<Behavior>(found - kNames);
}

bool joins(Behavior behavior, bool was_delimiter, bool is_delimiter) {
  if (behavior == Behavior::kMergedWithPrevious) return is_delimiter && !was_delimiter;
  if (behavior == Behavior::kMergedWithNext) return was_delimiter && !is_delimiter;
  return behavior == Behavior::kContiguous && was_delimiter == is_delimiter;
}

struct Splitter {
  Pattern pattern;
  Behavior behavior;
  bool is_inverted = false;

  void operator()(std::string_view word, bool, Words& parts) const {
    std::optional<bool> was_delimiter;
    size_t done = 0;
    const auto take = [&](size_t end, bool is_match) {
      const bool is_delimiter = is_match != is_inverted;
      const std::string_view part = word.substr(done, end - done);
      if (was_delimiter && joins(behavior, *was_delimiter, is_delimiter)) {
        parts.back() += part;
      } else if (behavior != Behavior::kRemoved || !is_delimiter) {
        parts.emplace_back(part);
      }
      was_delimiter = is_delimiter;
      done = end;
    };
    pattern.for_each_match(word, [&](size_t begin, size_t end) {
      if (begin > done) take(begin, false);
      take(end, true);
    });
    if (done < word.size()) take(word.size(), false);
  }
};

Pattern read_pattern(const Json& step) {
  const Json& pattern = step["pattern"];
  return pattern.has("Regex") ? Pattern::expression(pattern.string("Regex"))
                              : Pattern::literal(pattern.string("String"));
}

std::string read_insertion(const Json& step, const char* key) {
  const std::string& insertion = step.string(key);
  if (insertion.size() > kMaxInsertion) {
    fail(Fault::kLimit, "a normaliser's \"{}\" is longer than {} bytes", key, kMaxInsertion);
  }
  return insertion;
}

void expect_modest_growth(size_t before, size_t after) {
  if (after > kMaxGrowth * (before + 1)) {
    fail(Fault::kLimit, "the tokeniser's steps make the text over {} times as long", kMaxGrowth);
  }
}

std::string replace_matches(std::string_view subject, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  pattern.for_each_match(subject, [&](size_t begin, size_t end) {
    result.append(subject.substr(done, begin - done)).append(content);
    done = end;
  });
  return result.append(subject.substr(done));
}

std::string prepend_scheme(const Json& metaspace) {
  return metaspace.flag("add_prefix_space", true) ? metaspace.string("prepend_scheme", "always") : "never";
}

bool drops_space(const Json* decoder) {
  const std::string& type = decoder->string("type");
  return type == "Strip" ? decoder->integer("start", 0) > 0
                         : type == "Metaspace" && prepend_scheme(*decoder) != "never";
}

// The 68 bytes that Latin-1 does not print take the characters from U+0100 on, in order.
constexpr char32_t kFirstStandIn = 0x100;
constexpr char32_t kSoftHyphen = 0xAD;
constexpr char32_t kLowCount = 0x21;
constexpr char32_t kMiddleBegin = 0x7F;
constexpr char32_t kMiddleCount = 0xA1 - kMiddleBegin;

}  // namespace

char32_t character_of_byte(unsigned char byte) {
  if (byte < kLowCount) return kFirstStandIn + byte;
  if (byte - kMiddleBegin < kMiddleCount) return kFirstStandIn + kLowCount + (byte - kMiddleBegin);
  return byte == kSoftHyphen ? kFirstStandIn + kLowCount + kMiddleCount : byte;
}

std::optional<char> byte_of_character(char32_t code) {
  char32_t byte = code;
  if (code >= kFirstStandIn) {
    const char32_t index = code - kFirstStandIn;
    byte = index < kLowCount ? index : index - kLowCount + kMiddleBegin;
    if (index == kLowCount + kMiddleCount) byte = kSoftHyphen;
  }
  if (character_of_byte(static_cast<unsigned char>(byte)) != code) return std::nullopt;
  return static_cast<char>(byte);
}

std::string replace_all(std::string_view subject, std::string_view old_part, std::string_view new_part) {
  std::string result;
  for (size_t found = 0; (found = subject.find(old_part)) != std::string_view::npos;) {
    result.append(subject.substr(0, found)).append(new_part);
    subject.remove_prefix(found + old_part.size());
  }
  return result.append(subject);
}

std::vector<const Json*> flatten_steps(const Json& description) {
  if (description.is_null()) return {};
  if (description.string("type") != "Sequence") return {&description};
  std::vector<const Json*> steps;
  for (const char* key : {"normalizers", "pretokenizers", "processors", "decoders"}) {
    for (const Json& item : description.items(key)) {
      for (const Json* step : flatten_steps(item)) steps.push_back(step);
    }
  }
  if (steps.size() > kMaxPipelineSteps)
    fail(Fault::kLimit, "a sequence has more than {} steps", kMaxPipelineSteps);
  return steps;
}

Steps::Steps(const Json& pipeline) {
  for (const Json* step : flatten_steps(pipeline["normalizer"])) add_normalizer(*step);
  for (const Json* step : flatten_steps(pipeline["pre_tokenizer"])) add_splitter(*step);
  drops_first_space_ = pipeline.has("decoder")
                           ? std::ranges::any_of(flatten_steps(pipeline["decoder"]), drops_space)
                           : adds_space_prefix_;
}

void Steps::add_normalizer(const Json& step) {
  const std::string& type = step.string("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    normalizers_.emplace_back(
        [is_compatible = type[2] == 'K', is_composed = type.back() == 'C'](std::string_view subject) {
          return normal_form(subject, is_compatible, is_composed);
        });
  } else if (type == "Prepend") {
    const std::string prefix = read_insertion(step, "prepend");
    adds_space_prefix_ = prefix == kSpaceMark || prefix == " ";
    normalizers_.emplace_back([prefix](std::string_view subject) {
      return subject.empty() ? std::string() : std::string(prefix).append(subject);
    });
  } else if (type == "Replace") {
    normalizers_.emplace_back(
        [pattern = read_pattern(step), content = read_insertion(step, "content")](std::string_view subject) {
          return replace_matches(subject, pattern, content);
        });
  } else if (type == "BertNormalizer") {
    const bool lowers = step.flag("lowercase", true);
    normalizers_.emplace_back(BertNormalizer{step.flag("clean_text", true),
                                             step.flag("handle_chinese_chars", true),
                                             step.flag("strip_accents", lowers), lowers});
  } else if (type == "Precompiled") {
    const std::string map = step.string("precompiled_charsmap", "");
    if (!map.empty()) normalizers_.emplace_back(CharacterMap(map));
  } else if (type == "Strip") {
    normalizers_.emplace_back([left = step.flag("strip_left", true), right = step.flag("strip_right", true)](
                                  std::string_view subject) { return strip_spaces(subject, left, right); });
  } else if (type == "Lowercase") {
    normalizers_.emplace_back(to_lower_case);
  } else if (type == "StripAccents") {
    normalizers_.emplace_back(without_marks);
  } else if (type == "Nmt") {
    normalizers_.emplace_back(clean_for_translation);
  } else {
    fail(Fault::kUnsupported, "the normaliser \"{}\" is not supported", type);
  }
}

void Steps::add_splitter(const Json& step) {
  const std::string& type = step.string("type");
  if (type == "Split") {
    splitters_.emplace_back(
        Splitter{read_pattern(step), behavior_named(step.string("behavior")), step.flag("invert", false)});
  } else if (type == "Digits") {
    const char* digits = step.flag("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)";
    splitters_.emplace_back(Splitter{Pattern::expression(digits), Behavior::kIsolated});
  } else if (type == "Punctuation") {
    splitters_.emplace_back(
        Splitter{Pattern::expression(kPunctuation), behavior_named(step.string("behavior", "Isolated"))});
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    splitters_.emplace_back(Splitter{Pattern::expression(R"(\s+)"), Behavior::kRemoved});
    if (type == "BertPreTokenizer") {
      splitters_.emplace_back(Splitter{Pattern::expression(kPunctuation), Behavior::kIsolated});
    }
  } else if (type == "Whitespace") {
    splitters_.emplace_back(Splitter{Pattern::expression(kWordOrSymbols), Behavior::kRemoved, true});
  } else if (type == "ByteLevel") {
    add_byte_level(step);
  } else if (type == "Metaspace") {
    add_metaspace(step);
  } else {
    fail(Fault::kUnsupported, "the pre-tokeniser \"{}\" is not supported", type);
  }
}

void Steps::add_byte_level(const Json& step) {
  is_byte_level_ = true;
  if (step.flag("add_prefix_space", false)) {
    adds_space_prefix_ = true;
    splitters_.emplace_back([](std::string_view word, bool, Words& parts) {
      parts.emplace_back(word.starts_with(' ') ? "" : " ").append(word);
    });
  }
  if (step.flag("use_regex", true)) {
    splitters_.emplace_back(Splitter{Pattern::expression(kGpt2Pattern), Behavior::kIsolated});
  }
  splitters_.emplace_back([](std::string_view word, bool, Words& parts) {
    std::string& part = parts.emplace_back();
    for (const char byte : word) append_character(part, character_of_byte(byte));
  });
}

void Steps::add_metaspace(const Json& step) {
  if (step.string("replacement") != kSpaceMark) fail(Fault::kUnsupported, "Metaspace must use U+2581");
  const std::string scheme = prepend_scheme(step);
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail(Fault::kUnsupported, "the prepend scheme \"{}\" is unknown", scheme);
  }
  adds_space_prefix_ = adds_space_prefix_ || scheme != "never";

  splitters_.emplace_back([scheme](std::string_view word, bool is_start, Words& parts) {
    std::string& part = parts.emplace_back(replace_all(word, " ", kSpaceMark));
    const bool wants_prefix = scheme == "always" || (scheme == "first" && is_start);
    if (wants_prefix && !part.starts_with(kSpaceMark)) part.insert(0, kSpaceMark);
  });
  if (step.flag("split", true)) {
    splitters_.emplace_back(Splitter{Pattern::literal(kSpaceMark), Behavior::kMergedWithNext});
  }
}

std::string Steps::normalize(std::string_view subject) const {
  std::string result(subject);
  for (const auto& normalizer : normalizers_) {
    result = normalizer(result);
    expect_modest_growth(subject.size(), result.size());
  }
  return result;
}

// A run of one mark gets as many bytes of the result as it adds to the normal form of the two runs before it.
MarkedText Steps::normalize_marked(const MarkedText& subject) const {
  const std::string whole = normalize(subject.view());
  if (whole == subject.view()) return subject;

  MarkedText result;
  size_t starts[] = {0, 0, 0};  // Of those two, and of the run itself.
  while (starts[2] < subject.size()) {
    const size_t end = subject.end_of_run(starts[2]);
    const auto size_up_to = [&](size_t offset) {
      return normalize(subject.view().substr(starts[0], offset - starts[0])).size();
    };
    const size_t size = size_up_to(end) - size_up_to(starts[2]);
    if (size > whole.size() - result.size()) break;
    result += {whole.substr(result.size(), size), subject.quotes_any(subject.view().substr(starts[2], 1))};
    starts[0] = std::exchange(starts[1], std::exchange(starts[2], end));
  }
  if (result.size() != whole.size()) reject("the normaliser mixes a message with the text around it");
  return result;
}

Words Steps::split(std::string_view subject, bool is_start) const {
  Words words = {std::string(subject)};
  for (const auto& splitter : splitters_) {
    Words parts;
    for (const std::string& word : words) splitter(word, is_start && &word == words.data(), parts);
    std::erase(parts, std::string());
    words = std::move(parts);

    size_t size = 0;
    for (const std::string& word : words) size += word.size();
    expect_modest_growth(subject.size(), size);
  }
  return words;
}

}  // namespace doppio::tokenizers
