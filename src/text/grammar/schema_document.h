// A JSON Schema document: which keywords it may have, where its references lead, and where a part of it is.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/error.h"
#include "formats/json.h"
#include "text/grammar/expressions.h"

namespace doppio::grammar {

class SchemaDocument {
 public:
  // The work is charged to `store`.
  SchemaDocument(Expressions& store, const Json& root) : store_(store), root_(root) {}

  struct Facts {
    const Json* target = nullptr;  // Of its "$ref".
    bool has_assertions = false;   // Other than "$ref" and "allOf".
    bool is_checked = false;
  };

  // Fails unless each keyword of `schema`, and of those that apply to the same value, is enforced or is only
  // an annotation, and has a value of the right type.
  const Facts& check(const Json& schema, int depth = 0);

  // Such as "#/properties/age". Empty if it is not in the document.
  std::string path_of(const Json& part) const;

  [[noreturn]] void refuse(const Json& schema, std::string_view keyword, std::string_view problem,
                           Fault fault = Fault::kUnsupported) const;

 private:
  const Json& resolve(const Json& schema);
  void check_keywords(const Json& schema, Facts& facts) const;

  Expressions& store_;
  const Json& root_;
  std::map<const Json*, Facts> facts_;
};

// A keyword that is a count, such as "maxItems". It saturates at kUnbounded.
uint32_t count_of(const Json& schema, std::string_view keyword, uint32_t fallback);

}  // namespace doppio::grammar
