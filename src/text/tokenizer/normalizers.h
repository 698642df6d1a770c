// The normalisers that go by Unicode's properties. Each takes valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace doppio::tokenizers {

// NFD, NFC, NFKD or NFKC.
std::string normal_form(std::string_view subject, bool is_compatible, bool is_composed);

std::string to_lower_case(std::string_view subject);
std::string without_marks(std::string_view subject);
std::string strip_spaces(std::string_view subject, bool left, bool right);

// SentencePiece's rules for machine translation: controls go, and odd spaces become plain.
std::string clean_for_translation(std::string_view subject);

struct BertNormalizer {
  bool cleans;
  bool isolates_ideographs;
  bool strips_accents;
  bool lowers;

  std::string operator()(std::string_view subject) const;
};

}  // namespace doppio::tokenizers
