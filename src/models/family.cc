#include "models/family.h"

#include <set>

#include "core/error.h"
#include "models/families.h"

namespace doppio::models {
namespace {

using NameField = std::string_view Family::*;

const Family* find_family(NameField field, std::string_view name) {
  const auto found = std::ranges::find(all_families(), name, field);
  return found != all_families().end() && !name.empty() ? &*found : nullptr;
}

const Family& require_family(NameField field, std::string_view name, const char* what) {
  if (const Family* family = find_family(field, name)) return *family;
  std::set<std::string_view> names;
  for (const Family& family : all_families()) names.insert(family.*field);
  std::string known;
  for (const std::string_view other : names) known.append(known.empty() ? "" : ", ").append(other);
  fail(Fault::kUnsupported, "the {} \"{}\" is not supported; these are: {}", what, name, known);
}

}  // namespace

const Family* find_model_type(std::string_view name) { return find_family(&Family::model_type, name); }
const Family* find_architecture(std::string_view name) { return find_family(&Family::architecture, name); }

const Family& family_of(const Json& config) {
  return require_family(&Family::model_type, config.string("model_type"), "model type");
}

const Family& family_of(const Checkpoint& checkpoint) {
  if (checkpoint.config) return family_of(*checkpoint.config);
  return require_family(&Family::architecture, checkpoint.metadata.string("general.architecture"),
                        "architecture");
}

}  // namespace doppio::models
