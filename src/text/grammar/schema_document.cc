#include "text/grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/grammar/bounds.h"

namespace doppio::grammar {
namespace {

bool is_schema(const Json& value) { return value.is_object() || value.is_flag(); }
bool is_anything(const Json&) { return true; }
bool is_flag(const Json& value) { return value.is_flag(); }
bool is_string(const Json& value) { return value.is_string(); }
bool is_number(const Json& value) { return value.is_number(); }
bool is_list(const Json& value) { return value.is_array(); }
bool is_object(const Json& value) { return value.is_object(); }
bool is_bound(const Json& value) { return value.is_number() || value.is_flag(); }  // A flag in draft 4.
bool is_items(const Json& value) { return is_schema(value) || value.is_array(); }  // A list in draft 7.
bool is_names(const Json& value) {
  return value.is_array() && std::ranges::all_of(value.as_items(""), is_string);
}
bool is_types(const Json& value) { return value.is_string() || is_names(value); }

bool is_count(const Json& value) {
  return value.is_number() && value.as_real("") >= 0 && std::trunc(value.as_real("")) == value.as_real("");
}

struct Keywords {
  std::string_view names;  // Each between spaces.
  bool (*fits)(const Json&);
  std::string_view expected;
};

constexpr Keywords kEnforced[] = {
    {" const ", is_anything, ""},
    {" type ", is_types, "a type's name or a list of them"},
    {" $ref format pattern ", is_string, "a string"},
    {" nullable uniqueItems ", is_flag, "true or false"},
    {" maximum minimum multipleOf ", is_number, "a number"},
    {" exclusiveMaximum exclusiveMinimum ", is_bound, "a number"},
    {" maxItems maxLength maxProperties minItems minLength minProperties ", is_count,
     "an integer, 0 or more"},
    {" allOf anyOf enum oneOf prefixItems ", is_list, "a list"},
    {" required ", is_names, "a list of strings"},
    {" patternProperties properties ", is_object, "an object"},
    {" additionalItems additionalProperties not propertyNames ", is_schema, "a schema"},
    {" items ", is_items, "a schema"},
};

// They say nothing about what is valid.
constexpr std::string_view kAnnotations =
    " $anchor $comment $defs $id $schema $vocabulary contentEncoding contentMediaType contentSchema default"
    " definitions deprecated deprecationMessage description discriminator enumDescriptions enumNames"
    " errorMessage example examples externalDocs id markdownDescription propertyOrdering readOnly title"
    " writeOnly xml ";

bool is_among(std::string_view names, std::string_view name) {
  return name.find(' ') == std::string_view::npos && names.find(text(" {} ", name)) != std::string_view::npos;
}

bool find_path(const Json& from, const Json& part, std::string& path) {
  if (&from == &part) return true;
  const auto found_in = [&](const Json& child, std::string_view step) {
    if (!find_path(child, part, path)) return false;
    path.insert(0, text("/{}", step));
    return true;
  };
  if (from.is_object()) {
    for (const auto& [key, value] : from.as_members("")) {
      if (found_in(value, key)) return true;
    }
  } else if (from.is_array()) {
    size_t index = 0;
    for (const Json& item : from.as_items("")) {
      if (found_in(item, std::to_string(index++))) return true;
    }
  }
  return false;
}

// A step of a JSON pointer in a URI's fragment.
std::string unescape_step(std::string_view step) {
  std::string key;
  while (!step.empty()) {
    unsigned byte = static_cast<uint8_t>(step[0]);
    size_t length = 1;
    if (step.starts_with("~0") || step.starts_with("~1")) {
      byte = step[1] == '0' ? '~' : '/';
      length = 2;
    } else if (unsigned code = 0; step[0] == '%' && step.size() >= 3 &&
                                  std::from_chars(&step[1], &step[1] + 2, code, 16).ptr == &step[1] + 2) {
      byte = code;
      length = 3;
    }
    key += static_cast<char>(byte);
    step.remove_prefix(length);
  }
  return key;
}

const Json* child_of(const Json& parent, const std::string& key) {
  if (!parent.is_array()) return parent.has(key) ? &parent[key] : nullptr;
  size_t index = SIZE_MAX;
  const bool is_index =
      std::from_chars(key.data(), key.data() + key.size(), index).ptr == key.data() + key.size();
  return is_index && index < parent.as_items("").size() ? &parent.as_items("")[index] : nullptr;
}

}  // namespace

uint32_t count_of(const Json& schema, std::string_view keyword, uint32_t fallback) {
  return static_cast<uint32_t>(std::min<double>(schema.real(keyword, fallback), kUnbounded));
}

std::string SchemaDocument::path_of(const Json& part) const {
  std::string path;
  return find_path(root_, part, path) ? "#" + path : "";
}

void SchemaDocument::refuse(const Json& schema, std::string_view keyword, std::string_view problem,
                            Fault fault) const {
  fail(fault, "the schema's \"{}\" at {}: {}", keyword, path_of(schema), problem);
}

const Json& SchemaDocument::resolve(const Json& schema) {
  const std::string& reference = schema.string("$ref");
  if (reference != "#" && !reference.starts_with("#/"))
    refuse(schema, "$ref", text("\"{}\" is not a path in this schema, such as \"#/$defs/name\"", reference));
  const Json* target = &root_;
  for (std::string_view rest = std::string_view(reference).substr(1); !rest.empty();) {
    const std::string_view step = rest.substr(1, rest.find('/', 1) - 1);
    rest.remove_prefix(step.size() + 1);
    if (target->is_object()) store_.spend(target->as_members("").size());
    target = child_of(*target, unescape_step(step));
    if (target == nullptr)
      refuse(schema, "$ref", text("there is nothing at \"{}\"", reference), Fault::kInvalidArgument);
  }
  return *target;
}

void SchemaDocument::check_keywords(const Json& schema, Facts& facts) const {
  for (const auto& [keyword, value] : schema.as_members("")) {
    if (keyword.starts_with("x-") || is_among(kAnnotations, keyword)) continue;
    if (value.is_null() && keyword != "const") continue;
    const std::string_view name = keyword;
    const auto* known =
        std::ranges::find_if(kEnforced, [&](const Keywords& row) { return is_among(row.names, name); });
    if (known == std::end(kEnforced)) refuse(schema, keyword, "it is not supported");
    if (!known->fits(value))
      refuse(schema, keyword, text("it must be {}", known->expected), Fault::kInvalidArgument);
    facts.has_assertions |= keyword != "$ref" && keyword != "allOf";
  }
  // Its references would start from it, and not from the document.
  if (&schema != &root_ && schema.has("$id") && (schema.has("$defs") || schema.has("definitions")))
    refuse(schema, "$id", "a document inside another is not supported");
}

const SchemaDocument::Facts& SchemaDocument::check(const Json& schema, int depth) {
  const auto [place, is_new] = facts_.try_emplace(&schema);
  Facts& facts = place->second;
  if (facts.is_checked) return facts;
  if (!is_new) reject("the schema at {} is defined by itself alone", path_of(schema));
  if (!is_schema(schema)) reject("the schema at {} must be an object, true or false", path_of(schema));
  if (depth > kMaxNesting)
    fail(Fault::kLimit, "the schema's references and unions are nested over {} deep", kMaxNesting);

  if (schema.is_flag())
    facts.has_assertions = !schema.as_flag("");
  else
    check_keywords(schema, facts);
  if (schema.has("$ref")) {
    facts.target = &resolve(schema);
    check(*facts.target, depth + 1);
  }
  for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
    for (const Json& part : schema.items(keyword)) check(part, depth + 1);
  }
  if (schema.has("not")) {
    const Facts& negated = check(schema["not"], depth + 1);
    if (negated.has_assertions || negated.target != nullptr || schema["not"].has("allOf"))
      refuse(schema, "not", "it is supported only with the empty schema");
  }
  facts.is_checked = true;
  return facts;
}

}  // namespace doppio::grammar
