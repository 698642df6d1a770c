// A schema's strings, numbers and constants.
#include <algorithm>

#include "text/grammar/regex.h"
#include "text/grammar/schema.h"
#include "text/grammar/string_formats.h"

namespace doppio::grammar {
namespace {

// What would end a bare key in one format or another, or be no key at all.
constexpr std::string_view kNoBareKey = R"re(^$|[\s\x00-\x1F"'(),:<=>[\\\]{}])re";

// One spelling for each value, and few enough digits that two values are two doubles.
constexpr std::string_view kShortestNumber = R"((?!-0$)-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?)";

// OpenAPI's formats for integers, and those of Rust's schemars, such as "int32" and "uint8".
bool keep_integer_format(NumberSet& set, std::string_view format) {
  for (const int bits : {8, 16, 32, 64}) {
    const std::string suffix = bits == 64 && format.ends_with("int") ? "" : std::to_string(bits);
    const bool is_unsigned = format == "uint" + suffix;
    if (!is_unsigned && format != "int" + suffix) continue;
    const uint64_t largest = UINT64_MAX >> (64 - bits + !is_unsigned);
    set.keep_above(is_unsigned ? 0 : -static_cast<int64_t>(largest) - 1, false);
    set.keep_below(largest, false);
    return true;
  }
  return false;
}

bool is_number_format(std::string_view format) {
  NumberSet unused;
  return format == "float" || format == "double" || keep_integer_format(unused, format);
}

// The schema that only `container` meets.
Json schema_of_constant(const Json& container) {
  const auto constant = [](const Json& value) { return Json::object({{"const", value}}); };
  if (container.is_array()) {
    std::vector<Json> items;
    for (const Json& item : container.as_items("")) items.push_back(constant(item));
    return Json::object({{"type", "array"},
                         {"minItems", items.size()},
                         {"prefixItems", Json::array(items)},
                         {"items", false}});
  }
  Json properties = Json::object();
  Json required = Json::array();
  for (const auto& [key, value] : container.as_members("")) {
    properties.set(key, constant(value));
    required.append(key);
  }
  return Json::object({{"type", "object"},
                       {"properties", properties},
                       {"required", required},
                       {"additionalProperties", false}});
}

std::vector<std::string> sorted_texts(std::span<const Json> values) {
  std::vector<std::string> texts;
  for (const Json& value : values) texts.push_back(value.serialize());
  std::sort(texts.begin(), texts.end());
  return texts;
}

}  // namespace

SchemaCompiler::StringStyle SchemaCompiler::style_of(Role role) {
  if (role == Role::kBareKey)
    return {kEmptyText, Spelling::kUtf8,
            compile_regex(store_, kNoBareKey, Match::kAnywhere, Spelling::kUtf8)};
  const bool is_argument = role == Role::kArgument && dialect_.arguments->strings;
  const std::optional<RawStrings>& raw = is_argument ? dialect_.arguments->strings : dialect_.strings;
  if (raw) return {raw->quote.id, Spelling::kUtf8, containing(store_, raw->forbidden)};
  return {store_.literal("\""), role == Role::kDistinctItem ? Spelling::kShortestJson : Spelling::kJson};
}

Expression SchemaCompiler::pattern(const Json& schema, std::string_view keyword, std::string_view source,
                                   Spelling spelling) {
  const auto [place, is_new] =
      patterns_.try_emplace(text("{} {} {}", static_cast<int>(spelling), keyword, source));
  if (!is_new) return place->second;
  try {
    const Match match = keyword == "format" ? Match::kWhole : Match::kAnywhere;
    return place->second = compile_regex(store_, source, match, spelling);
  } catch (const Error& error) {
    document_.refuse(schema, keyword, error.what(), error.fault());
  }
}

// What a string may have between its quotes.
Expression SchemaCompiler::characters(const Conjunction& conjunction, const StringStyle& style) {
  const Expression any = spell(store_, CharacterSet::all(), style.spelling);
  const Expression any_text = store_.repeat(any);
  Expression result = any_text;
  const auto keep_only = [&](Expression texts) {
    if (texts != any_text) result = result == any_text ? texts : store_.both(result, texts);
  };

  uint32_t min = 0;
  uint32_t max = kUnbounded;
  for (const Json* schema : conjunction.schemas) {
    min = std::max(min, count_of(*schema, "minLength", 0));
    max = std::min(max, count_of(*schema, "maxLength", kUnbounded));
    const Expression own = schema->has("pattern")
                               ? pattern(*schema, "pattern", schema->string("pattern"), style.spelling)
                               : any_text;
    keep_only(own);
    if (!schema->has("format")) continue;

    // Zod defines a format by the pattern beside it. That may be one of its own, such as "cuid", or have
    // nothing in common with the standard's, as its "time", which has no offset.
    const std::string& format = schema->string("format");
    const std::optional<std::string> source = format_pattern(format);
    const Expression standard =
        source && !source->empty() ? pattern(*schema, "format", *source, style.spelling) : any_text;
    if (own == any_text || format != "time" || store_.both(own, standard) != kNothing) keep_only(standard);
    if (!source && !schema->has("pattern") && !schema->has("allOf") && !is_number_format(format))
      document_.refuse(*schema, "format", text("\"{}\" is not supported", format));
  }
  keep_only(store_.repeat(any, min, max));
  return store_.except(result, style.forbidden);
}

// A key's quotes are its object's to add.
Expression SchemaCompiler::string(const Conjunction& conjunction) {
  const StringStyle style = style_of(conjunction.role);
  const Expression quote = conjunction.role == Role::kKey ? kEmptyText : style.quote;
  return store_.sequence({quote, characters(conjunction, style), quote});
}

NumberSet SchemaCompiler::numbers(const Conjunction& conjunction, unsigned types) const {
  NumberSet set;
  if ((types & kFraction) == 0) set.keep_multiples(1);
  for (const Json* schema : conjunction.schemas) {
    const Json& above = (*schema)["exclusiveMinimum"];
    const Json& below = (*schema)["exclusiveMaximum"];
    if (above.is_number()) set.keep_above(above, true);
    if (below.is_number()) set.keep_below(below, true);
    if (schema->has("minimum")) set.keep_above((*schema)["minimum"], above.is_flag() && above.as_flag(""));
    if (schema->has("maximum")) set.keep_below((*schema)["maximum"], below.is_flag() && below.as_flag(""));
    try {
      if (schema->has("multipleOf")) set.keep_multiples((*schema)["multipleOf"]);
    } catch (const Error& error) {
      document_.refuse(*schema, "multipleOf", error.what(), error.fault());
    }

    const std::string format = schema->string("format", "double");
    const bool is_for_strings = (types & kString) != 0 || format_pattern(format);
    if (!keep_integer_format(set, format) && !is_number_format(format) && !is_for_strings)
      document_.refuse(*schema, "format", text("\"{}\" is not supported", format));
  }
  return set;
}

Expression SchemaCompiler::number(const Conjunction& conjunction, unsigned types) {
  const Expression any = numbers(conjunction, types).compile(store_);
  if (conjunction.role != Role::kDistinctItem || (types & kFraction) == 0) return any;
  return store_.both(any, compile_regex(store_, kShortestNumber, Match::kWhole, Spelling::kUtf8));
}

Expression SchemaCompiler::words(const std::vector<std::string>& spellings, Role role) {
  if (role == Role::kDistinctItem) return store_.literal(spellings.at(0));
  std::vector<Expression> options;
  for (const std::string& spelling : spellings) options.push_back(store_.literal(spelling));
  return store_.choice(options);
}

// Those of `values` that meet the rest of the conjunction. `list` is the keyword's value that holds them.
Expression SchemaCompiler::constants(Conjunction conjunction, const Json& list, std::span<const Json> values,
                                     unsigned types) {
  conjunction.decided.push_back(&list);
  std::vector<std::vector<std::string>> other_lists;
  for (const Json* schema : conjunction.schemas) {
    store_.spend(schema->items("enum").size() * 16);
    if (conjunction.is_open(*schema, "const")) other_lists.push_back(sorted_texts({&(*schema)["const"], 1}));
    if (conjunction.is_open(*schema, "enum")) other_lists.push_back(sorted_texts(schema->items("enum")));
  }

  const Role role = conjunction.role;
  std::vector<Expression> options;
  std::vector<Expression> strings;
  const StringStyle style = style_of(role);
  for (const Json& constant : values) {
    if (constant.is_object() || constant.is_array()) {
      options.push_back(value(with(conjunction, keep(schema_of_constant(constant)))));
      continue;
    }
    const std::string spelled = constant.serialize();
    const auto has_it = [&](const auto& other) {
      return std::binary_search(other.begin(), other.end(), spelled);
    };
    if (!std::ranges::all_of(other_lists, has_it)) continue;
    if (constant.is_null() && (types & kNull) != 0) options.push_back(words(dialect_.nulls, role));
    if (constant.is_flag() && (types & kBoolean) != 0)
      options.push_back(words(constant.as_flag("") ? dialect_.trues : dialect_.falses, role));
    if (constant.is_number() && (types & kInteger) != 0 && numbers(conjunction, types).contains(constant))
      options.push_back(store_.literal(spelled));
    if (constant.is_string() && (types & kString) != 0)
      strings.push_back(spell(store_, constant.as_string(""), style.spelling));
  }

  if (!strings.empty()) {
    // Each is tested now, so that no test is left for the time of generating.
    const Expression allowed = characters(conjunction, style);
    if (allowed != store_.repeat(spell(store_, CharacterSet::all(), style.spelling)))
      std::erase_if(strings, [&](Expression one) { return store_.both(one, allowed) == kNothing; });
    const Expression quote = role == Role::kKey ? kEmptyText : style.quote;
    options.push_back(store_.sequence({quote, store_.choice(strings), quote}));
  }
  return store_.choice(options);
}

}  // namespace doppio::grammar
