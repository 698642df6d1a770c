// A setting in a file is obeyed, known to be harmless, or refused. Json and gguf::Metadata record which keys
// were read, and their refuse_unread() holds the others to a list of these.
#pragma once

#include <span>
#include <string_view>

namespace doppio {

// Each entry is a key in which "*" stands for any text, as in "*_dropout". With "=" and a value in compact
// JSON, as in "num_beams=1", only that value is harmless.
using HarmlessKeys = std::span<const std::string_view>;

// Fails, naming the key and its value, unless an entry of `harmless` matches. The entries leave out `prefix`.
void expect_harmless(std::string_view prefix, std::string_view key, std::string_view value,
                     HarmlessKeys harmless);

}  // namespace doppio
