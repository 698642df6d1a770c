#include "llm/tokenizer/steps.h"

#include <utf8proc.h>

#include <algorithm>

#include "core/error.h"
#include "llm/tokenizer/pattern.h"
#include "llm/utf8.h"

namespace doppio::llm {
namespace {

using Words = Steps::Words;

// A file may chain steps that each lengthen the text. Real ones have under ten, and Unicode's worst is 18x.
constexpr size_t kMaxSteps = 32;
constexpr size_t kMaxGrowth = 32;
constexpr size_t kMaxInsertion = 16;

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

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_map() would do this, but it orders a run of marks in quadratic time.
std::string normal_form(std::string_view subject, bool is_compatible, bool is_composed) {
  constexpr int kLongestDecomposition = 18;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (is_compatible ? UTF8PROC_COMPAT : 0) |
                                     (is_composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  while (!subject.empty()) {
    const Character character = first_character(subject);
    utf8proc_int32_t parts[kLongestDecomposition];
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code),
                                                           parts, kLongestDecomposition, options, nullptr);
    if (count < 0 || count > kLongestDecomposition) fail(Fault::kInternal, "cannot decompose a character");
    codes.insert(codes.end(), parts, parts + count);
    subject.remove_prefix(character.size);
  }

  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end =
        std::find_if(begin + 1, codes.end(), [](int code) { return combining_class(code) == 0; });
    if (end - begin > 1) {
      std::stable_sort(begin, end,
                       [](int left, int right) { return combining_class(left) < combining_class(right); });
    }
    begin = end;
  }

  const utf8proc_ssize_t count = utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options);
  std::string result;
  for (utf8proc_ssize_t index = 0; index < count; ++index) append_character(result, codes[index]);
  return result;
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
  for (const char* key : {"normalizers", "pretokenizers", "processors"}) {
    for (const Json& item : description.items(key)) {
      for (const Json* step : flatten_steps(item)) steps.push_back(step);
    }
  }
  if (steps.size() > kMaxSteps) fail(Fault::kLimit, "a sequence has more than {} steps", kMaxSteps);
  return steps;
}

Steps::Steps(const Json& pipeline) {
  for (const Json* step : flatten_steps(pipeline["normalizer"])) add_normalizer(*step);
  for (const Json* step : flatten_steps(pipeline["pre_tokenizer"])) add_splitter(*step);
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
    splitters_.emplace_back(Splitter{Pattern::expression(R"([\p{P}$+<=>^`|~])"),
                                     behavior_named(step.string("behavior", "Isolated"))});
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
  const std::string scheme =
      step.flag("add_prefix_space", true) ? step.string("prepend_scheme", "always") : "never";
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

}  // namespace doppio::llm
