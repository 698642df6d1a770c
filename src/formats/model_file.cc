#include "formats/model_file.h"

#include "core/error.h"

namespace doppio {

bool suits(const Facts& facts, const Tensor& tensor) {
  if (tensor.dtype() == DType::kNone) return facts.is_optional;
  if (facts.dtype != DType::kUndefined && facts.dtype != tensor.dtype()) return false;
  if (tensor.dtype() == DType::kSequence) {
    return facts.item_dtype == DType::kUndefined || tensor.size() == 0 ||
           tensor.items()[0].dtype() == facts.item_dtype;
  }
  if (!facts.shape) return true;
  const auto agrees = [](const Dim& dim, int64_t size) { return !differ(dim, size); };
  return std::equal(facts.shape->begin(), facts.shape->end(), tensor.shape().begin(), tensor.shape().end(),
                    agrees);
}

bool suits(const Port& port, const Tensor& tensor) {
  return suits(port.facts, tensor) &&
         (tensor.dtype() != DType::kMap || port.facts.dtype != DType::kMap ||
          (tensor.keys().dtype() == port.key_dtype && tensor.values().dtype() == port.value_dtype));
}

std::string describe(const Port& port) {
  const Facts& facts = port.facts;
  std::string result = facts.is_optional ? "optional " : "";
  result += facts.dtype != DType::kUndefined ? name_of(facts.dtype) : "any type";
  if (facts.dtype == DType::kSequence && facts.item_dtype != DType::kUndefined)
    result += text(" of {}", name_of(facts.item_dtype));
  if (port.key_dtype != DType::kUndefined)
    result += text(" from {} to {}", name_of(port.key_dtype), name_of(port.value_dtype));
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
