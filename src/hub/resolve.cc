#include "hub/resolve.h"

#include <filesystem>

#include "core/error.h"
#include "hub/local.h"

namespace doppio::hub {
namespace {

std::optional<Resolved> resolve_if_local(const std::string& model, Need need) {
  std::error_code failure;
  if (const size_t colon = model.rfind(':');
      colon != std::string::npos && !std::filesystem::exists(model, failure)) {
    const std::optional<std::string> folder = find_local(model.substr(0, colon));
    if (folder && std::filesystem::is_directory(*folder, failure))
      return resolve_local(*folder, model.substr(colon + 1), need);
  }
  const std::optional<std::string> path = find_local(model);
  return path ? std::optional(resolve_local(*path, "", need)) : std::nullopt;
}

}  // namespace

Resolved resolve(const std::string& model, Need need) {
  if (std::optional<Resolved> local = resolve_if_local(model, need)) return *local;
  // These readers know which file they miss.
  if (need == Need::kAdapter || need == Need::kSettings) return {model, Format::kOther};
  fail(Fault::kIo, "{}", describe_missing());
}

}  // namespace doppio::hub
