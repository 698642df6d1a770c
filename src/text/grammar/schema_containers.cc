// A schema's arrays and objects.
#include <algorithm>

#include "text/grammar/bounds.h"
#include "text/grammar/schema.h"

namespace doppio::grammar {
namespace {

// Draft 7 has a list in "items", and the rest in "additionalItems".
std::span<const Json> prefix_of(const Json& schema) {
  return schema.items(schema["items"].is_array() ? "items" : "prefixItems");
}

const Json& after_prefix_of(const Json& schema) {
  return schema[schema["items"].is_array() ? "additionalItems" : "items"];
}

bool is_constant(const Json* schema) { return schema->mentions("const") || schema->has("enum"); }

}  // namespace

SchemaCompiler::Conjunction SchemaCompiler::item_schemas(const Conjunction& array, size_t index) {
  Conjunction item{Role::kValue};
  for (const Json* schema : array.schemas) {
    if (index < prefix_of(*schema).size())
      add(item, prefix_of(*schema)[index]);
    else if (!after_prefix_of(*schema).is_null())
      add(item, after_prefix_of(*schema));
  }
  return item;
}

Expression SchemaCompiler::distinct_items(const Conjunction& array, uint32_t min, uint32_t max) {
  if (min > kMaxDistinctItems) fail(Fault::kLimit, "it is supported for up to {} items", kMaxDistinctItems);
  if (std::ranges::any_of(array.schemas, [](const Json* schema) { return !prefix_of(*schema).empty(); }))
    fail(Fault::kUnsupported, "it is not supported together with \"prefixItems\"");
  Conjunction schemas = item_schemas(array, 0);
  schemas.role = Role::kDistinctItem;
  const Expression item = value(schemas);

  const Expression quote = style_of(Role::kDistinctItem).quote;
  const Expression strings = store_.sequence(quote, store_.repeat(store_.bytes(ByteSet::all())));
  return store_.distinct(item, separator_, store_.except(item, strings) == kNothing ? quote : kEmptyText, min,
                         max);
}

// One item or more.
Expression SchemaCompiler::items(const Conjunction& array, uint32_t min, uint32_t max) {
  if (max == 0) return kNothing;
  uint32_t listed = 1;
  for (const Json* schema : array.schemas) {
    listed = std::max(listed, static_cast<uint32_t>(std::min<size_t>(prefix_of(*schema).size(), max)));
    if (max == 1 || !schema->flag("uniqueItems", false)) continue;
    try {
      return distinct_items(array, min, max);
    } catch (const Error& error) {
      document_.refuse(*schema, "uniqueItems", error.what(), error.fault());
    }
  }

  const Expression later = max > listed ? nested_value(item_schemas(array, listed)) : kNothing;
  Expression rest = store_.repeat(store_.sequence(separator_, later), std::max(min, listed) - listed,
                                  max == kUnbounded ? max : max - listed);
  for (uint32_t index = listed - 1; index > 0; --index) {
    rest = store_.sequence({separator_, nested_value(item_schemas(array, index)), rest});
    if (index >= min) rest = store_.optional(rest);
  }
  return store_.sequence(nested_value(item_schemas(array, 0)), rest);
}

Expression SchemaCompiler::array(const Conjunction& conjunction) {
  uint32_t min = 0;
  uint32_t max = kUnbounded;
  for (const Json* schema : conjunction.schemas) {
    min = std::max(min, count_of(*schema, "minItems", 0));
    max = std::min(max, count_of(*schema, "maxItems", kUnbounded));
  }
  if (min > max) return kNothing;
  const Expression filled = store_.sequence(items(conjunction, min, max), space_);
  return store_.sequence(
      {store_.literal("["), space_, store_.repeat(filled, min > 0, 1), store_.literal("]")});
}

class SchemaCompiler::Object {
 public:
  Object(SchemaCompiler& compiler, const Conjunction& conjunction)
      : compiler_(compiler),
        store_(compiler.store_),
        schemas_(conjunction.schemas),
        arguments_(conjunction.role == Role::kOutermost && compiler.dialect_.arguments
                       ? &*compiler.dialect_.arguments
                       : nullptr),
        key_role_(arguments_ != nullptr || compiler.dialect_.bare_keys ? Role::kBareKey : Role::kKey),
        key_style_(compiler.style_of(key_role_)) {
    for (const Json* schema : schemas_) read(*schema);
  }

  Expression compile() {
    if (members_.min > members_.max || has_impossible_constant()) return kNothing;
    for (size_t index = 0; index < names_.size(); ++index) {
      members_.items.push_back(named_member(names_[index]));
      if (members_.is_required[index] && members_.items.back() == kNothing) return kNothing;
    }
    add_extra_members();
    members_.is_ordered = !compiler_.dialect_.any_order;
    members_.separator = arguments_ != nullptr ? arguments_->separator.id : compiler_.separator_;

    const bool needs_one = members_.min > 0 || std::ranges::count(members_.is_required, true) > 0;
    const Expression some = store_.members(members_);
    if (arguments_ != nullptr) return store_.repeat(some, needs_one, 1);
    const Expression filled = store_.repeat(store_.sequence(some, compiler_.space_), needs_one, 1);
    return store_.sequence({store_.literal("{"), compiler_.space_, filled, store_.literal("}")});
  }

 private:
  struct KeyPattern {
    const Json* owner;
    const Json* schema;
    Expression keys;
  };

  size_t index_of(std::string_view name) {
    store_.spend(names_.size() / 16 + 16);
    const size_t index = std::ranges::find(names_, name) - names_.begin();
    if (index == names_.size()) {
      names_.push_back(name);
      members_.is_required.push_back(false);
    }
    return index;
  }

  void read(const Json& schema) {
    for (const Json::Member& property : schema.members("properties")) index_of(property.key);
    for (const Json& name : schema.items("required"))
      members_.is_required[index_of(name.as_string(""))] = true;
    for (const auto& [source, value] : schema.members("patternProperties"))
      patterns_.push_back(
          {&schema, &value, compiler_.pattern(schema, "patternProperties", source, key_style_.spelling)});
    if (schema.has("propertyNames")) compiler_.add(key_schemas_, schema["propertyNames"]);
    members_.min = std::max(members_.min, count_of(schema, "minProperties", 0));
    members_.max = std::min(members_.max, count_of(schema, "maxProperties", kUnbounded));
  }

  Expression spelled(std::string_view name) { return spell(store_, name, key_style_.spelling); }

  // `keys` are `name` alone, or else have no name in "properties". Each pattern matches all of them or none.
  Conjunction value_schemas(Expression keys, std::optional<std::string_view> name) {
    Conjunction value{arguments_ != nullptr ? Role::kArgument : Role::kValue};
    for (const Json* schema : schemas_) {
      store_.spend(schema->members("properties").size() / 16);
      bool is_covered = name && (*schema)["properties"].has(*name);
      if (is_covered) compiler_.add(value, (*schema)["properties"][*name]);
      for (const KeyPattern& pattern : patterns_) {
        if (pattern.owner != schema || store_.both(keys, pattern.keys) == kNothing) continue;
        compiler_.add(value, *pattern.schema);
        is_covered = true;
      }
      if (!is_covered && schema->has("additionalProperties"))
        compiler_.add(value, (*schema)["additionalProperties"]);
    }
    return value;
  }

  // Two branches of a "oneOf" mostly differ in a constant. Looking there first spares compiling all the rest.
  bool has_impossible_constant() {
    for (size_t index = 0; index < names_.size(); ++index) {
      if (schemas_.size() == 1 || !members_.is_required[index]) continue;
      const Conjunction value = value_schemas(spelled(names_[index]), names_[index]);
      const auto is_scalar = [](const Json* schema) {
        const Json& first = schema->items("enum").empty() ? (*schema)["const"] : schema->items("enum")[0];
        return is_constant(schema) && !first.is_object() && !first.is_array();
      };
      if (std::ranges::any_of(value.schemas, is_scalar) && compiler_.value(value) == kNothing) return true;
    }
    return false;
  }

  Expression member(Expression keys, std::optional<std::string_view> name) {
    if (keys == kNothing) return kNothing;
    const Expression value = compiler_.nested_value(value_schemas(keys, name));
    if (arguments_ != nullptr) {
      return store_.sequence(
          {arguments_->before_key.id, keys, arguments_->after_key.id, value, arguments_->after_value.id});
    }
    const Expression space =
        compiler_.dialect_.has_spaces ? store_.optional(store_.literal(" ")) : kEmptyText;
    return store_.sequence({key_style_.quote, keys, key_style_.quote, store_.literal(":"), space, value});
  }

  Expression named_member(std::string_view name) {
    const Expression key = spelled(name);
    if (!key_schemas_.schemas.empty() && store_.both(key, compiler_.value(key_schemas_)) == kNothing)
      return kNothing;
    return member(key, name);
  }

  // A schema that lists its properties, or patterns for them, and is silent on others allows them, but a
  // model is not offered any.
  void add_extra_members() {
    const auto any_has = [&](std::string_view keyword) {
      return std::ranges::any_of(schemas_, [&](const Json* schema) { return schema->has(keyword); });
    };
    const size_t available = members_.items.size() - std::ranges::count(members_.items, kNothing);
    const bool offers_others = (!any_has("properties") && patterns_.empty()) ||
                               any_has("additionalProperties") || members_.min > available;
    const auto forbids_others = [](const Json* schema) {
      const Json& others = (*schema)["additionalProperties"];
      return others.is_flag() && !others.as_flag("") && !schema->has("patternProperties");
    };
    if ((!offers_others && patterns_.empty()) || std::ranges::any_of(schemas_, forbids_others)) return;

    std::vector<Expression> options;
    for (const Expression keys : extra_keys(offers_others)) options.push_back(member(keys, std::nullopt));
    members_.extra = store_.choice(options);
    for (const Json* schema : schemas_) {
      if (members_.extra != kNothing && count_of(*schema, "minProperties", 0) > available + 1)
        compiler_.document_.refuse(*schema, "minProperties",
                                   "it may ask for only one member that has no name in \"properties\"");
    }
  }

  // The keys that have no name in the schemas, in sets that the same patterns match. No extra member can
  // repeat a named one, and so replace its value.
  std::vector<Expression> extra_keys(bool has_unmatched) {
    std::vector<Expression> named;
    for (const std::string_view name : names_) named.push_back(spelled(name));
    std::vector<Expression> sets{store_.except(compiler_.value(key_schemas_), store_.choice(named))};
    for (const KeyPattern& pattern : patterns_) {
      for (size_t index = sets.size(); index-- > 0;) {
        const Expression matched = store_.both(sets[index], pattern.keys);
        if (matched == kNothing) continue;
        sets.push_back(matched);
        sets[index] = store_.except(sets[index], pattern.keys);
      }
    }
    if (!has_unmatched) sets[0] = kNothing;
    return sets;
  }

  SchemaCompiler& compiler_;
  Expressions& store_;
  const Schemas& schemas_;
  const Arguments* arguments_;  // If its members are spelled so.
  Role key_role_;
  StringStyle key_style_;
  Conjunction key_schemas_{key_role_};
  std::vector<std::string_view> names_;
  std::vector<KeyPattern> patterns_;
  Members members_;
};

Expression SchemaCompiler::object(const Conjunction& conjunction) {
  return Object(*this, conjunction).compile();
}

}  // namespace doppio::grammar
