// OrtGetApiBase, and the table that it leads to.
#include <doppio/doppio.h>

#include <utility>

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

// These three serve entries of any signature: in C's calling conventions, a function may ignore its
// arguments, and a null pointer also reads as success, zero or nothing.
void* return_zero() noexcept { return nullptr; }

void refuse_slot(size_t slot) {
  const auto names = entry_names();
  refuse(slot < names.size() ? std::string(names[slot]) : "entry " + std::to_string(slot) + " of OrtApi");
}

template <size_t slot>
Status* refused_entry() noexcept {
  return Guarded<refuse_slot>::call(slot);
}

template <size_t... slots>
constexpr auto refused_entries(std::index_sequence<slots...>) {
  return std::array<Status* (*)(), sizeof...(slots)>{refused_entry<slots>...};
}

// Later versions only append entries, so one table serves them all.
const void* get_api(uint32_t /*version*/) noexcept {
  static const Table table;
  return table.slots();
}

const char* version_string() noexcept { return "1.32.0+doppio"; }

const char* build_description() noexcept {
  return "doppio " DOPPIO_RELEASE ", standing in for ONNX Runtime 1.32.0. This is not ONNX Runtime.";
}

struct ApiBase {
  const void* (*get_api)(uint32_t version);
  const char* (*get_version)();
};

constexpr ApiBase kApiBase = {get_api, version_string};

}  // namespace

Table::Table() {
  constexpr auto refusals = refused_entries(std::make_index_sequence<kSlotCount>());
  const auto names = entry_names();
  for (size_t slot = 0; slot < kSlotCount; ++slot) {
    const bool has_status = slot >= names.size() || !names[slot].starts_with(kNoStatus);
    slots_[slot] = has_status ? reinterpret_cast<Slot>(refusals[slot]) : reinterpret_cast<Slot>(return_zero);
  }

  add_plain("GetBuildInfoString", build_description);
  add_binding_entries(*this);
  add_container_entries(*this);
  add_environment_entries(*this);
  add_key_value_entries(*this);
  add_memory_entries(*this);
  add_metadata_entries(*this);
  add_option_entries(*this);
  add_provider_entries(*this);
  add_run_entries(*this);
  add_session_entries(*this);
  add_status_entries(*this);
  add_string_entries(*this);
  add_type_entries(*this);
  add_value_entries(*this);
}

void Table::accept(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) add_plain(name, return_zero);
}

void Table::set(std::string_view name, Slot function) {
  const auto names = entry_names();
  for (size_t slot = 0; slot < names.size(); ++slot) {
    if (names[slot].substr(names[slot].starts_with(kNoStatus) ? 1 : 0) == name) slots_[slot] = function;
  }
}

}  // namespace doppio::ort

extern "C" DOPPIO_API const void* OrtGetApiBase() { return &doppio::ort::kApiBase; }
