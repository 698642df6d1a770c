#include "runtime/environment.h"

#include "core/memory.h"

namespace doppio {

std::byte* Environment::state(const Value& value, const Device* device) const {
  const std::lock_guard lock(mutex_);
  State& state = states_[&value];
  if (!state.memory) {
    const size_t bytes = byte_count(value.dtype, shape_of(&value));
    state = {device != nullptr ? device->allocate_zeros(bytes) : allocate_zeros(bytes), device};
  }
  if (state.device != device) fail(Fault::kUnsupported, "\"{}\" is needed on two devices", value.name);
  return state.memory.get();
}

Tensor Environment::find_state(const Value& value) const {
  const std::lock_guard lock(mutex_);
  const auto found = states_.find(&value);
  if (found == states_.end() || !found->second.memory) return {};
  const auto& [memory, device] = found->second;
  return device != nullptr ? Tensor::wrap_on(*device, value.dtype, shape_of(&value), memory.get(), memory)
                           : Tensor::wrap(value.dtype, shape_of(&value), memory.get(), memory);
}

void Environment::lend_state(const Value& value, const Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  states_[&value] = {{std::shared_ptr<void>(), tensor.bytes()}, tensor.device()};
}

void Environment::notice(const std::string& message) const {
  if (!options_.notice) return;
  {
    const std::lock_guard lock(mutex_);
    if (!noticed_.insert(message).second) return;
  }
  options_.notice(message);
}

}  // namespace doppio
