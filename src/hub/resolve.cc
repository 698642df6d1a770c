#include "hub/resolve.h"

#include <filesystem>

#include "core/error.h"
#include "hub/cache.h"
#include "hub/local.h"
#include "hub/pull.h"

namespace doppio::hub {
namespace {

struct LocalName {
  std::string path;
  std::string type;
};

std::optional<LocalName> find_local_name(const std::string& model) {
  std::error_code failure;
  if (const size_t colon = model.rfind(':');
      colon != std::string::npos && !std::filesystem::exists(model, failure)) {
    const std::optional<std::string> folder = find_local(model.substr(0, colon));
    if (folder && std::filesystem::is_directory(*folder, failure))
      return {{*folder, model.substr(colon + 1)}};
  }
  const std::optional<std::string> path = find_local(model);
  return path ? std::optional<LocalName>({*path, ""}) : std::nullopt;
}

// Absent if it reads as a mistyped path. A repository that is in the cache has been meant before.
std::optional<ModelName> find_hub_name(const std::string& model) {
  const std::optional<ModelName> name = ModelName::parse(model);
  const bool reads_as_path =
      name && name->type.empty() && (name->resembles_path() || find_local(name->owner));
  return reads_as_path && !Cache::has(*name) ? std::nullopt : name;
}

[[noreturn]] void fail_as_missing(const std::string& model) {
  fail(Fault::kIo, "{}{}", describe_missing(),
       ModelName::parse(model) ? text("; if it is on the hub, `doppio pull {}` downloads it", model) : "");
}

}  // namespace

std::string find_model(const std::string& model) {
  const std::optional<LocalName> local = find_local_name(model);
  if (!local && !find_hub_name(model)) fail_as_missing(model);
  return local && local->type.empty() ? local->path : model;
}

Resolved resolve(const std::string& model, Need need, const Downloads& downloads) {
  if (const auto local = find_local_name(model)) return resolve_local(local->path, local->type, need);
  if (const auto name = find_hub_name(model)) return find_or_download(*name, need, downloads);
  // These readers know which file they miss.
  if (need == Need::kAdapter || need == Need::kSettings) return {model, Format::kOther};
  fail_as_missing(model);
}

Resolved pull(const std::string& model, Need need, const Downloads& downloads) {
  const std::optional<ModelName> name = ModelName::parse(model);
  if (!name) reject("a model on the hub is named OWNER/NAME or OWNER/NAME:TYPE");
  const std::optional<LocalName> local = find_local_name(model);
  if (!local) return download_latest(*name, need, downloads);
  if (downloads.notice) downloads.notice(text("{} is a path here, so nothing is downloaded", model));
  return resolve_local(local->path, local->type, need);
}

}  // namespace doppio::hub
