// Python's operations on strings, which count characters and not bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace doppio::jinja {

enum class Side { kLeft, kRight, kBoth };

// Removes any of `characters`, or white space if that is none or undefined.
std::string_view strip(std::string_view subject, Side side, const Value& characters = {});

// The offset in bytes of the first or the last occurrence, or npos; in linear time.
size_t search(std::string_view subject, std::string_view part, Side from = Side::kLeft);

int64_t count_characters(std::string_view subject);

// An integer or a float in decimal, if that is all there is.
std::optional<Value> parse_number(std::string_view digits);

// For the next two, a negative `limit` means none.
Values split(const MarkedText& subject, const Value& separator, int64_t limit, Side from);
MarkedText replace(const MarkedText& subject, std::string_view old_part, const MarkedText& new_part,
                   int64_t limit);

Values split_lines(const MarkedText& subject, bool keeps_ends);
MarkedText join(const MarkedText& separator, const Values& parts);
MarkedText repeat(const MarkedText& subject, int64_t times);

// Adds `fill` on `side` until there are `width` characters. Of an odd margin, kBoth puts more on the right.
MarkedText pad(const MarkedText& subject, int64_t width, Side side, const MarkedText& fill);

// Its text with HTML's entities, unless it is markup already.
Value escape(const Value& value);

}  // namespace doppio::jinja
