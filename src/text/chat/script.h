// One chat template, with what trial renderings have shown about it.
#pragma once

#include "text/chat/alphabet.h"
#include "text/chat/variables.h"
#include "text/jinja/template.h"

namespace doppio::chat {

struct Script {
  // Fails if it cannot be parsed.
  Script(std::string_view source, const tokenizers::Tokenizer& tokenizer);

  // Of two variables with one name, the later counts.
  MarkedText render(const jinja::Value& messages, const jinja::Entries& variables) const;

  jinja::Node root;
  jinja::Entries defaults;
  Alphabet alphabet;
  Conventions conventions;
  bool knows_reasoning = false;  // Otherwise, only the vocabulary has the format's markers.
  bool reads_effort = false;
  bool drops_results = false;
};

// The variables by which templates take an effort.
constexpr const char* kEfforts[] = {"reasoning_effort", "reasoning_strength"};

}  // namespace doppio::chat
