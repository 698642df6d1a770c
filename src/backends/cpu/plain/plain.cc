#include "backends/cpu/plain/plain.h"

#include <unordered_map>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu {
namespace {

// These only move or make elements, at the speed of memory, so no tuned kernel would be faster.
constexpr plain::Family (*kMovingFamilies[])() = {plain::generators, plain::indexing, plain::lookup,
                                                  plain::movement};

constexpr plain::Family (*kComputingFamilies[])() = {
    plain::classical, plain::elementwise, plain::experts,    plain::language,  plain::linear_attention,
    plain::patterns,  plain::pooling,     plain::products,   plain::recurrent, plain::reduction,
    plain::sampling,  plain::selection,   plain::sequences,  plain::slots,     plain::sparse_attention,
    plain::ttt,       plain::strings,     plain::transforms, plain::updates,
};

struct Listed : plain::Entry {
  bool is_reference = true;
};

Listed find_entry(std::string_view op) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, Listed> table;
    for (const auto family : kMovingFamilies) {
      for (const plain::Entry& entry : family()) table.emplace(entry.op, Listed{entry, false});
    }
    for (const auto family : kComputingFamilies) {
      for (const plain::Entry& entry : family()) table.emplace(entry.op, Listed{entry});
    }
    return table;
  }();
  const auto match = entries.find(op);
  return match != entries.end() ? match->second : Listed{};
}

}  // namespace

Kernel bind_plain(const Binding& binding) {
  const Listed entry = find_entry(binding.node().op());
  if (entry.bind == nullptr && !binding.node().schema->has(kElementwise)) return {};
  Kernel kernel = (entry.bind != nullptr ? entry.bind : plain::bind_row_function)(binding);
  kernel.is_reference = entry.is_reference;
  return kernel;
}

DynamicKernel find_dynamic_kernel(std::string_view op) { return find_entry(op).dynamic; }

}  // namespace doppio::cpu
