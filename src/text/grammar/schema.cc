#include "text/grammar/schema.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "text/grammar/bounds.h"
#include "text/grammar/regex.h"

namespace doppio::grammar {
namespace {

// A model may indent, but cannot write white space for ever.
constexpr std::string_view kSpace = "( |\n[ \t]{0,40})?";

// A member or an item below this depth is compiled later, so that a long chain of them needs no deep stack.
constexpr int kPostponedDepth = 32;

constexpr size_t kStepsPerConjunction = 256;

bool lists(const std::vector<const Json*>& list, const Json& schema) {
  return std::ranges::find(list, &schema) != list.end();
}

bool are_different_constants(std::span<const Json> branches) {
  std::vector<std::string> values;
  for (const Json& branch : branches) {
    if (!branch.mentions("const") || branch["const"].is_object() || branch["const"].is_array()) return false;
    values.push_back(branch["const"].serialize());
  }
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

}  // namespace

bool SchemaCompiler::Conjunction::operator<(const Conjunction& other) const {
  return std::tie(role, schemas, decided) < std::tie(other.role, other.schemas, other.decided);
}

bool SchemaCompiler::Conjunction::is_open(const Json& schema, std::string_view keyword) const {
  return (keyword == "const" ? schema.mentions(keyword) : schema.has(keyword)) &&
         !lists(decided, schema[keyword]);
}

SchemaCompiler::SchemaCompiler(Expressions& store, const Json& document, const Dialect& dialect)
    : store_(store),
      document_(store, document),
      dialect_(dialect),
      space_(dialect.has_spaces ? compile_regex(store, kSpace, Match::kWhole, Spelling::kUtf8) : kEmptyText),
      separator_(store.sequence(store.literal(","), space_)) {}

Expression SchemaCompiler::compile(const Json& schema) {
  const bool is_object = dialect_.is_object || dialect_.arguments;
  const Expression result = value(with({is_object ? Role::kOutermost : Role::kValue}, schema));
  if (result == kNothing) refuse_unsatisfiable();
  while (!postponed_.empty()) {
    const Conjunction& conjunction = *postponed_.back();
    postponed_.pop_back();
    store_.define(compiled_[conjunction].expression, decide(conjunction));
  }
  return result;
}

void SchemaCompiler::refuse_unsatisfiable() const {
  const std::string path = culprit_ == nullptr ? "" : document_.path_of(*culprit_);
  reject("no value meets the schema{}{}", path.empty() ? "" : " at ", path);
}

void SchemaCompiler::add(Conjunction& conjunction, const Json& schema) {
  store_.spend(conjunction.schemas.size() + (schema.is_object() ? schema.as_members("").size() : 0) + 16);
  const SchemaDocument::Facts& facts = document_.check(schema);
  if (lists(conjunction.schemas, schema)) return;
  if (++depth_ > 2 * kMaxNesting)
    fail(Fault::kLimit, "the schema's references and unions are nested over {} deep", kMaxNesting);
  // What it extends comes first, as the members of a base class do.
  if (facts.target != nullptr) add(conjunction, *facts.target);
  for (const Json& part : schema.items("allOf")) add(conjunction, part);
  if (facts.has_assertions) conjunction.schemas.push_back(&schema);
  --depth_;
}

SchemaCompiler::Conjunction SchemaCompiler::with(Conjunction conjunction, const Json& schema) {
  add(conjunction, schema);
  return conjunction;
}

const Json& SchemaCompiler::keep(Json schema) {
  store_.spend(schema.dump().size() * 4);
  return made_.emplace_back(std::move(schema));
}

Expression SchemaCompiler::value(const Conjunction& conjunction) {
  const auto [place, is_new] = compiled_.try_emplace(conjunction);
  Compiled& compiled = place->second;
  if (!is_new) {
    if (!compiled.is_done && compiled.expression == kNothing) compiled.expression = store_.declare("schema");
    return compiled.expression;
  }

  const Json* earlier = std::exchange(culprit_, nullptr);
  ++depth_;
  const Expression result = decide(conjunction);
  --depth_;
  if (result != kNothing)
    culprit_ = earlier;
  else if (culprit_ == nullptr && !conjunction.schemas.empty())
    culprit_ = conjunction.schemas.back();

  if (compiled.expression != kNothing) store_.define(compiled.expression, result);
  compiled = {result, true};
  return result;
}

Expression SchemaCompiler::nested_value(const Conjunction& conjunction) {
  if (depth_ < kPostponedDepth) return value(conjunction);
  const auto [place, is_new] = compiled_.try_emplace(conjunction);
  if (is_new) postponed_.push_back(&place->first);
  return value(conjunction);
}

Expression SchemaCompiler::decide(const Conjunction& conjunction) {
  for (const Json* schema : conjunction.schemas)
    store_.spend(kStepsPerConjunction + (schema->is_object() ? schema->as_members("").size() * 8 : 0));
  const unsigned types = types_of(conjunction);
  if (types == 0) return kNothing;
  for (const Json* schema : conjunction.schemas) {
    if (conjunction.is_open(*schema, "anyOf")) return any_of(conjunction, (*schema)["anyOf"]);
    if (conjunction.is_open(*schema, "oneOf")) return one_of(conjunction, *schema);
  }
  for (const Json* schema : conjunction.schemas) {
    if (conjunction.is_open(*schema, "const"))
      return constants(conjunction, (*schema)["const"], {&(*schema)["const"], 1}, types);
    if (conjunction.is_open(*schema, "enum"))
      return constants(conjunction, (*schema)["enum"], schema->items("enum"), types);
  }
  return by_type(conjunction, types);
}

Expression SchemaCompiler::any_of(Conjunction conjunction, const Json& branches) {
  conjunction.decided.push_back(&branches);
  std::vector<Expression> options;
  for (const Json& branch : branches.as_items("")) options.push_back(value(with(conjunction, branch)));
  return store_.choice(options);
}

// Whether no value of `branch` meets `other`. To that end it may forbid a member that only `other` requires.
bool SchemaCompiler::tell_apart(Conjunction& branch, const Json& other) {
  if (value(with(branch, other)) == kNothing) return true;
  for (const Json* schema : with({branch.role}, other).schemas) {
    for (const Json& name : schema->items("required")) {
      const Json forbidden = Json::object({{name.as_string(""), false}});
      Conjunction narrower = with(branch, keep(Json::object({{"properties", forbidden}})));
      if (value(with(narrower, other)) != kNothing || value(narrower) == kNothing) continue;
      branch = std::move(narrower);
      return true;
    }
  }
  return false;
}

Expression SchemaCompiler::one_of(Conjunction conjunction, const Json& schema) {
  const std::span<const Json> branches = schema.items("oneOf");
  if (are_different_constants(branches)) return any_of(conjunction, schema["oneOf"]);
  conjunction.decided.push_back(&schema["oneOf"]);
  // Pydantic does not require a discriminator that has a default, but cannot read a value without it.
  if (const Json& name = schema["discriminator"]["propertyName"]; name.is_string())
    add(conjunction, keep(Json::object({{"required", Json::array({name})}})));

  std::vector<Expression> options;
  for (const Json& chosen : branches) {
    Conjunction branch = with(conjunction, chosen);
    for (const Json& other : branches) {
      if (&other == &chosen || tell_apart(branch, other)) continue;
      document_.refuse(schema, "oneOf",
                       text("one value may meet both branch {} and branch {}; \"anyOf\" allows that",
                            &chosen - branches.data(), &other - branches.data()));
    }
    options.push_back(value(branch));
  }
  return store_.choice(options);
}

unsigned SchemaCompiler::types_of(const Conjunction& conjunction) const {
  constexpr std::pair<std::string_view, unsigned> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const Role role = conjunction.role;
  unsigned types = kAnyType;
  if (role == Role::kOutermost) types = kObject;
  if (role == Role::kKey || role == Role::kBareKey) types = kString;

  for (const Json* schema : conjunction.schemas) {
    if (schema->is_flag() || schema->has("not")) return 0;
    if (!schema->has("type")) continue;
    const Json& type = (*schema)["type"];
    unsigned named = schema->flag("nullable", false) ? kNull : 0U;
    for (const Json& name : type.is_string() ? std::span(&type, 1) : type.as_items("")) {
      const auto* known =
          std::ranges::find_if(kNames, [&](const auto& row) { return row.first == name.as_string(""); });
      if (known == std::end(kNames))
        document_.refuse(*schema, "type", text("{} is no type", name.dump()), Fault::kInvalidArgument);
      named |= known->second;
    }
    types &= named;
  }
  return types;
}

Expression SchemaCompiler::by_type(const Conjunction& conjunction, unsigned types) {
  const Role role = conjunction.role;
  if (role == Role::kDistinctItem && types == kAnyType) types &= ~(kArray | kObject);
  if (role == Role::kDistinctItem && (types & (kArray | kObject)) != 0)
    fail(Fault::kUnsupported, "it is supported only for strings, numbers, booleans and null");

  std::vector<Expression> options;
  if ((types & kNull) != 0) options.push_back(words(dialect_.nulls, role));
  if ((types & kBoolean) != 0)
    options.push_back(store_.choice({words(dialect_.trues, role), words(dialect_.falses, role)}));
  if ((types & kInteger) != 0) options.push_back(number(conjunction, types));
  if ((types & kString) != 0) options.push_back(string(conjunction));
  if ((types & kArray) != 0) options.push_back(array(conjunction));
  if ((types & kObject) != 0) options.push_back(object(conjunction));
  return store_.choice(options);
}

}  // namespace doppio::grammar
