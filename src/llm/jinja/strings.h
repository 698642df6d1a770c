// Python's operations on strings, which count characters and not bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "llm/jinja/value.h"

namespace doppio::llm::jinja {

enum class Side { kLeft, kRight, kBoth };

// Removes any of `characters`, or white space if that is none or undefined.
std::string_view strip(std::string_view subject, Side side, const Value& characters = {});

// The offset in bytes, or npos; in linear time.
size_t search(std::string_view subject, std::string_view part);

int64_t count_characters(std::string_view subject);

// An integer or a float in decimal, if that is all there is.
std::optional<Value> parse_number(std::string_view digits);

// Nothing, if strings have no such method here.
std::optional<Value> call_string_method(const std::string& subject, std::string_view name,
                                        const Arguments& arguments);

}  // namespace doppio::llm::jinja
