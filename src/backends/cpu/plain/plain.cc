#include "backends/cpu/plain/plain.h"

#include <unordered_map>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu {
namespace {

constexpr plain::Family (*kFamilies[])() = {
    plain::elementwise,      plain::experts,  plain::generators, plain::indexing,  plain::language,
    plain::linear_attention, plain::movement, plain::pooling,    plain::products,  plain::recurrent,
    plain::reduction,        plain::sampling, plain::selection,  plain::sequences, plain::slots,
    plain::sparse_attention, plain::strings,  plain::transforms, plain::updates,
};

plain::Entry find_entry(std::string_view op) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, plain::Entry> table;
    for (const auto family : kFamilies) {
      for (const plain::Entry& entry : family()) table.emplace(entry.op, entry);
    }
    return table;
  }();
  const auto match = entries.find(op);
  return match != entries.end() ? match->second : plain::Entry{};
}

}  // namespace

Kernel bind_plain(const Binding& binding) {
  const auto bind = find_entry(binding.node().op()).bind;
  if (bind != nullptr) return bind(binding);
  return binding.node().schema->has(kElementwise) ? plain::bind_row_function(binding) : Kernel{};
}

DynamicKernel find_dynamic_kernel(std::string_view op) { return find_entry(op).dynamic; }

}  // namespace doppio::cpu
