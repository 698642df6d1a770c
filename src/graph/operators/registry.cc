#include <algorithm>

#include "graph/operators/families.h"

namespace doppio {
namespace {

constexpr operators::Family (*kFamilies[])() = {
    operators::attention,
    operators::backward,
    operators::backward_windows,
    operators::cached_attention,
    operators::containers,
    operators::contrib_attention,
    operators::contrib_experts,
    operators::contrib_fused,
    operators::contrib_recurrent,
    operators::control_flow,
    operators::convolution,
    operators::einsum,
    operators::elementwise,
    operators::experts,
    operators::forest,
    operators::fused,
    operators::generators,
    operators::indexing,
    operators::language,
    operators::legacy,
    operators::linear_algebra,
    operators::linear_attention,
    operators::linear_models,
    operators::lookup,
    operators::movement,
    operators::normalization,
    operators::packing,
    operators::pooling,
    operators::preprocessing,
    operators::quantization,
    operators::recurrent,
    operators::reduction,
    operators::reshaping,
    operators::resize,
    operators::retired,
    operators::sampling,
    operators::signals,
    operators::slots,
    operators::ttt,
    operators::training,
    operators::updates,
    operators::window_attention,
};

std::vector<const Schema*> collect_schemas() {
  std::vector<const Schema*> schemas;
  for (const auto family : kFamilies) {
    for (const Schema& schema : family()) schemas.push_back(&schema);
  }
  std::sort(schemas.begin(), schemas.end(),
            [](const Schema* left, const Schema* right) { return left->name < right->name; });
  return schemas;
}

}  // namespace

std::span<const Schema* const> all_schemas() {
  static const std::vector<const Schema*> schemas = collect_schemas();
  return schemas;
}

const Schema* find_schema(std::string_view name) {
  const auto schemas = all_schemas();
  const auto is_before = [](const Schema* schema, std::string_view key) { return schema->name < key; };
  const auto match = std::lower_bound(schemas.begin(), schemas.end(), name, is_before);
  return match != schemas.end() && (*match)->name == name ? *match : nullptr;
}

}  // namespace doppio
