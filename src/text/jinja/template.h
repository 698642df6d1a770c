// The part of Jinja that chat templates use. docs/model-files.md lists it, and its limits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace doppio::jinja {

struct Node {
  // The comments give `name`, then the children.
  enum class Kind {
    kConstant,
    kVariable,     // Its name.
    kList,         // Items.
    kTuple,        // Items.
    kDictionary,   // Keys and values, alternately.
    kSubscript,    // Object, key.
    kAttribute,    // Its name; object.
    kSlice,        // Object, start, stop, step.
    kNot,          // Operand.
    kSign,         // "+" or "-"; operand.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kBinary,       // The operator; left, right.
    kComparison,   // The first operand, then a kNamed for each operator and operand.
    kConditional,  // Value, condition, alternative.
    kNamed,        // A keyword or a parameter; its value or default.
    kSpread,       // "*" or "**"; arguments to unpack, or none for a macro's parameter that collects them.
    kCall,         // Function, arguments.
    kFilter,       // Its name; operand, arguments.
    kTest,         // Its name; operand, arguments.
    kCapture,      // A block, whose output is the value.
    kMacro,        // Its name; parameters, capture.

    kBlock,  // Statements.
    kPrint,  // Value.
    kIf,     // Conditions and blocks, alternately.
    kFor,    // "recursive" if it is; target, items, condition, block, block for no items.
    kSet,    // Target, value.
    kWith,   // Targets, values, block.
    kBreak,
    kContinue,
  };

  Kind kind;
  int line;
  std::string name = {};
  std::vector<Node> children = {};
  Value constant = {};
  int height = 0;
};

// `source` must be valid UTF-8. Errors give the line.
Node parse(std::string_view source);

// The template's own text and its strings, each followed by a NUL.
std::string literal_text(const Node& root);

// `variables` is a dictionary.
MarkedText render(const Node& root, const Value& variables);

}  // namespace doppio::jinja
