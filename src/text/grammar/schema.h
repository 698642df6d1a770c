// Compiles a JSON Schema to an expression.
//
// It works on conjunctions: all the schemas that one value must meet. "$ref" and "allOf" add to one, a union
// makes one for each of its branches, and a member or an item gets one from the parts of its container's. So
// no two schemas are ever merged, and every keyword holds in any combination.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/numbers.h"
#include "text/grammar/schema_document.h"

namespace doppio::grammar {

class SchemaCompiler {
 public:
  SchemaCompiler(Expressions& store, const Json& document, const Dialect& dialect);

  // Fails if no value meets it.
  Expression compile(const Json& schema);

 private:
  using Schemas = std::vector<const Json*>;

  // Where a value stands, which limits its types and decides how a string is spelled.
  enum class Role { kValue, kOutermost, kArgument, kDistinctItem, kKey, kBareKey };

  enum Type : unsigned {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64,
    kAnyType = 127,
  };

  struct Conjunction {
    Role role;
    Schemas schemas = {};  // Those with assertions of their own.
    Schemas decided = {};  // The unions and enums of which one branch is among the schemas.

    bool operator<(const Conjunction& other) const;
    bool is_open(const Json& schema, std::string_view keyword) const;
  };

  struct Compiled {
    Expression expression = kNothing;
    bool is_done = false;  // Until it is, `expression` is a rule for it, or kNothing if none was needed.
  };

  struct StringStyle {
    Expression quote;
    Spelling spelling;
    Expression forbidden = kNothing;
  };

  // schema.cc: conjunctions and unions.
  void add(Conjunction& conjunction, const Json& schema);
  Conjunction with(Conjunction conjunction, const Json& schema);
  const Json& keep(Json schema);
  Expression value(const Conjunction& conjunction);
  Expression nested_value(const Conjunction& conjunction);
  Expression decide(const Conjunction& conjunction);
  Expression any_of(Conjunction conjunction, const Json& branches);
  Expression one_of(Conjunction conjunction, const Json& schema);
  bool tell_apart(Conjunction& branch, const Json& other);
  unsigned types_of(const Conjunction& conjunction) const;
  Expression by_type(const Conjunction& conjunction, unsigned types);
  [[noreturn]] void refuse_unsatisfiable() const;

  // schema_scalars.cc.
  StringStyle style_of(Role role);
  Expression pattern(const Json& schema, std::string_view keyword, std::string_view source,
                     Spelling spelling);
  Expression characters(const Conjunction& conjunction, const StringStyle& style);
  Expression string(const Conjunction& conjunction);
  NumberSet numbers(const Conjunction& conjunction, unsigned types) const;
  Expression number(const Conjunction& conjunction, unsigned types);
  Expression words(const std::vector<std::string>& spellings, Role role);
  Expression constants(Conjunction conjunction, const Json& list, std::span<const Json> values,
                       unsigned types);

  // schema_containers.cc.
  Conjunction item_schemas(const Conjunction& array, size_t index);
  Expression distinct_items(const Conjunction& array, uint32_t min, uint32_t max);
  Expression items(const Conjunction& array, uint32_t min, uint32_t max);
  Expression array(const Conjunction& conjunction);
  class Object;
  Expression object(const Conjunction& conjunction);

  Expressions& store_;
  SchemaDocument document_;
  const Dialect& dialect_;
  Expression space_;      // Inside brackets, and after a comma.
  Expression separator_;  // Between members or items.
  std::map<Conjunction, Compiled> compiled_;
  std::map<std::string, Expression> patterns_;
  std::vector<const Conjunction*> postponed_;
  std::list<Json> made_;           // Schemas that the document implies.
  const Json* culprit_ = nullptr;  // The innermost reason why the last conjunction had no value.
  int depth_ = 0;
};

}  // namespace doppio::grammar
