#include "tasks/voice/espeak.h"

#include "core/error.h"
#include "formats/utf8.h"
#include "tasks/voice/clauses.h"
#include "tasks/voice/subprocess.h"

namespace doppio::tasks::voice {
namespace {

// A clause may give any number of lines, so a word of phonemes that no text has comes before and after each.
constexpr std::string_view kSeparatorLine = "[[k@k@k@t]]\n";

// Control characters would be commands to the program, and "[[" would start phonemes.
std::string as_input_line(std::string_view clause) {
  constexpr size_t kMostLineBytes = kMostClauseBytes + 200;  // Only repeated punctuation is ever lost.
  std::string line;
  while (!clause.empty() && line.size() < kMostLineBytes) {
    const auto [code, size, is_valid] = first_character(clause);
    clause.remove_prefix(size);
    if (code >= U' ' && !is_space(code)) {
      append_character(line, code == U'[' ? U'(' : code);
    } else if (!line.ends_with(' ')) {
      line += ' ';
    }
  }
  return line + '\n';
}

// Words of another language come between the names of the two, as in "(en)həlˈəʊ(ru)".
std::string without_language_names(std::string_view line) {
  std::string phonemes;
  bool is_in_name = false;
  for (const char byte : line) {
    if (!is_in_name && byte != '(') phonemes += byte;
    is_in_name = byte == '(' || (is_in_name && byte != ')');
  }
  return phonemes;
}

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line.substr(std::min(line.find_first_not_of(' '), line.size()));
}

}  // namespace

std::vector<std::string> phonemize(const std::string& language, std::span<const std::string_view> clauses,
                                   const std::function<bool()>& cancelled) {
  std::string input(kSeparatorLine);
  for (const std::string_view clause : clauses) input.append(as_input_line(clause)).append(kSeparatorLine);

  // Even when it is quiet, it makes the sound, which takes least time at 449 words a minute. It also looks
  // for a sound server, perhaps over the network; a name in braces is another machine's, and is not tried.
  const ProgramOutput output =
      run_program({"espeak-ng", "-q", "--ipa", "-b", "1", "-s", "449", "-v", language}, "PULSE_SERVER={none}",
                  input, cancelled);

  const std::string printed = replace_invalid(output.standard);
  std::string_view rest = printed;
  const std::string_view separator = take_line(rest);
  std::vector<std::string> results;
  for (std::string phonemes; !rest.empty();) {
    if (const std::string_view line = take_line(rest); line == separator) {
      results.push_back(std::exchange(phonemes, ""));
    } else if (!line.empty()) {
      phonemes.append(phonemes.empty() ? "" : " ").append(without_language_names(line));
    }
  }
  if (separator.empty() || results.size() != clauses.size()) {
    std::string_view errors = output.errors;
    fail(Fault::kUnsupported, "espeak-ng gave no phonemes in its voice \"{}\": {:.200}", language,
         errors.empty() ? "it stopped early" : replace_invalid(take_line(errors)));
  }
  return results;
}

}  // namespace doppio::tasks::voice
