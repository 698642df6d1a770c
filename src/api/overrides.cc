#include "api/overrides.h"

#include "api/modules.h"
#include "backends/cpu/backend.h"
#include "core/file_watch.h"

namespace doppio::api {

Overrides::Variant::Variant(std::set<std::string> overridden, const ModelFile& file,
                            const ModelOptions& options, Backends backends)
    : names(std::move(overridden)), inputs(file.inputs), session(file.graph, options, std::move(backends)) {}

Overrides::Overrides(const ModelFile& file, ModelOptions options, ImportOptions import,
                     const CustomOperators& custom)
    : defaults_(file.defaults), options_(std::move(options)), custom_(custom) {
  if (file.defaults.empty()) return;
  files_ = file.files;
  import_ = std::move(import);
}

std::shared_ptr<const Overrides::Variant> Overrides::variant_for(std::span<const doppio_input> given) const {
  // Each has packed weights of its own.
  constexpr size_t kMostKept = 4;
  if (defaults_.size() == 0) return nullptr;
  std::set<std::string> names;
  for (const doppio_input& input : given) {
    if (input.name != nullptr && defaults_.find(input.name)) names.insert(input.name);
  }
  if (names.empty()) return nullptr;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& variant : variants_) {
      if (variant->names == names) return variant;
    }
  }

  for (const auto& [location, file] : files_) {
    if (file->check() != nullptr) file->check()->verify(file->bytes(), nullptr);
  }
  ImportOptions import = import_;
  import.overridden = names;
  const auto variant = std::make_shared<const Variant>(
      std::move(names), import_onnx(files_, import), options_,
      Backends{custom_.add_to(cpu::create_backend(options_)), create_backend(options_)});
  for (const auto& [location, file] : files_) {
    if (file->watch()) file->watch()->expect_unchanged();
  }

  const std::lock_guard lock(mutex_);
  if (variants_.size() == kMostKept) variants_.erase(variants_.begin());
  return variants_.emplace_back(variant);
}

}  // namespace doppio::api
