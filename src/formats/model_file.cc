#include "formats/model_file.h"

#include "core/error.h"

namespace doppio {

std::string describe(const Port& port) {
  const Facts& facts = port.facts;
  std::string result = facts.is_optional ? "optional " : "";
  result += facts.dtype != DType::kUndefined ? name_of(facts.dtype) : "any type";
  if (facts.item_dtype != DType::kUndefined) result += text(" of {}", name_of(facts.item_dtype));
  if (!facts.shape) return result;

  result += '[';
  for (int axis = 0; axis < facts.rank(); ++axis) {
    const std::string& name = port.dim_names[axis];
    if (axis > 0) result += ',';
    result += facts.dim(axis).is_known() ? std::to_string(facts.dim(axis).value())
              : name.empty()             ? "?"
                                         : name;
  }
  return result + ']';
}

}  // namespace doppio
