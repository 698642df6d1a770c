#include "runtime/schedule.h"

#include <cstring>
#include <unordered_map>

#include "graph/operators/slicing.h"

namespace doppio {
namespace {

using Buffer = Schedule::Buffer;

constexpr size_t kEndOfPlan = SIZE_MAX;

Address absolute(const void* pointer) { return {Address::kAbsolute, reinterpret_cast<uintptr_t>(pointer)}; }

bool is_on_device(const Buffer& buffer) { return buffer.address.region == Address::kDeviceArena; }

bool is_in_arena(const Buffer& buffer) {
  return buffer.address.region == Address::kHostArena || is_on_device(buffer);
}

Buffer* owner_of(Buffer* buffer) {
  return buffer != nullptr && buffer->overwrites != nullptr ? buffer->overwrites : buffer;
}

Kernel copy_kernel(const Buffer& source, const Buffer& target) {
  const size_t bytes = target.bytes;
  if (is_on_device(target)) {
    return {"upload",
            [bytes](const Frame& frame) { frame.stream->upload(frame.output(), frame.input(0), bytes); }};
  }
  if (!is_on_device(source)) {
    return {"copy", [bytes](const Frame& frame) { std::memcpy(frame.output(), frame.input(0), bytes); }};
  }
  return {"download",
          [bytes](const Frame& frame) { frame.stream->download(frame.output(), frame.input(0), bytes); }};
}

// Where the result of a Slice lies in its input, if it cuts one stretch out of one axis.
Rows rows_cut_by(const Node& node, std::span<const Schedule::Item> inputs) {
  if (!node.is("Slice")) return {};
  const auto constant = [&](size_t index) {
    return index < inputs.size() ? inputs[index].operand.constant : Tensor();
  };
  const Shape& shape = inputs[0].operand.shape;
  const std::vector<Stretch> stretches =
      resolve_slice(shape, constant(1), constant(2), constant(3), constant(4));
  const Integers strides = strides_of(shape);
  Rows rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Stretch& stretch = stretches[axis];
    if (stretch.step != 1 || (stretch.count != shape[axis] && rows.length != 0)) return {};
    if (stretch.count == shape[axis]) continue;
    rows = {stretch.first * strides[axis], stretch.count * strides[axis], shape[axis] * strides[axis]};
  }
  return rows;
}

}  // namespace

Buffer* Schedule::new_buffer(Address address, size_t bytes) {
  const size_t step = plan_.steps.size();
  return &buffers_.emplace_back(Buffer{{bytes, step, step}, address});
}

Schedule::Item Schedule::add_input(size_t index, const Operand& operand, const std::string& name) {
  Buffer* buffer = new_buffer({Address::kFirstInput + index}, operand.byte_count());
  return {operand, &storages_.emplace_back(Storage{&name, buffer})};
}

Schedule::Item Schedule::add_constant(const Tensor& tensor, bool is_weight) {
  return {{tensor.dtype(), tensor.shape(), tensor, is_weight}, &storages_.emplace_back()};
}

Schedule::Item Schedule::add_state(const Value& value) {
  return {{value.dtype, shape_of(&value)},
          &storages_.emplace_back(Storage{&value.name, nullptr, nullptr, &value})};
}

std::shared_ptr<const void> Schedule::derive_from_constant(const Operand& operand, std::string_view layout,
                                                           FunctionRef<std::shared_ptr<const void>()> make) {
  retain(operand.is_weight ? environment_.weights().find_or_make(operand.constant, layout, make) : make());
  return plan_.retained.back();
}

Buffer* Schedule::on_host(const Item& item, bool may_be_unaligned) {
  Storage& storage = *item.storage;
  if (storage.host != nullptr) return storage.host;

  const size_t bytes = item.operand.byte_count();
  const Tensor& constant = item.operand.constant;
  if (!constant) {
    storage.host = new_buffer({Address::kHostArena}, bytes);
    add_copy(item, storage.device, storage.host);
    if (bytes > 0) downloads_ = Downloads::kQueued;
    return storage.host;
  }
  if (constant.is_aligned() || may_be_unaligned) {
    if (!item.operand.is_weight) retain(std::make_shared<Tensor>(constant));
    return new_buffer(absolute(constant.bytes()), bytes);
  }
  const auto copy = derive_from_constant(item.operand, "aligned",
                                         [&] { return std::make_shared<Tensor>(constant.clone()); });
  return storage.host = new_buffer(absolute(static_cast<const Tensor*>(copy.get())->bytes()), bytes);
}

Buffer* Schedule::on_device(const Item& item) {
  Storage& storage = *item.storage;
  if (storage.device != nullptr) return storage.device;

  const size_t bytes = item.operand.byte_count();
  if (item.operand.constant && bytes > 0) {
    const Device& device = *preferred_.device();
    const auto copy = derive_from_constant(item.operand, "on " + device.name(),
                                           [&] { return device.upload(item.operand.constant); });
    return storage.device = new_buffer(absolute(copy.get()), bytes);
  }
  storage.device = new_buffer({Address::kDeviceArena}, bytes);
  if (bytes > 0) {
    add_copy(item, storage.host, storage.device);
    // The upload is only queued, so nothing may reuse its source.
    storage.host->last_step = kEndOfPlan;
    // finish() moves an input's upload to the start.
    if (!is_in_arena(*storage.host)) storage.device->first_step = 0;
  }
  return storage.device;
}

std::span<const Operand> Schedule::keep(std::vector<Operand> types) {
  const auto kept = std::make_shared<std::vector<Operand>>(std::move(types));
  retain(kept);
  return *kept;
}

void Schedule::add_copy(const Item& item, Buffer* source, Buffer* target) {
  if (target->bytes == 0) return;
  const bool crosses = is_on_device(*source) || is_on_device(*target);
  Step step;
  step.kernel = copy_kernel(*source, *target);
  step.backend = crosses ? &preferred_ : &environment_.cpu();
  step.input_count = 1;
  step.types = keep(std::vector(2, Operand{item.operand.dtype, item.operand.shape}));
  step.names.assign(2, item.storage->name);
  append(std::move(step), {source, target, nullptr});
}

void Schedule::add_stream_step(Kernel kernel) {
  Step step;
  step.kernel = std::move(kernel);
  step.backend = &preferred_;
  append(std::move(step), {nullptr});
}

void Schedule::download_early(std::span<const Item> inputs) {
  for (const Item& input : inputs) on_host(input, true);
  if (downloads_ != Downloads::kQueued) return;
  add_stream_step({"mark", [](const Frame& frame) { frame.stream->mark_downloads(); }});
  downloads_ = Downloads::kMarked;
}

// The stage's outputs can wait for its end.
void Schedule::await_downloads() {
  if (downloads_ == Downloads::kQueued)
    add_stream_step({"wait", [](const Frame& frame) { frame.stream->synchronize(); }});
  if (downloads_ == Downloads::kMarked)
    add_stream_step({"wait", [](const Frame& frame) { frame.stream->await_downloads(); }});
  downloads_ = Downloads::kDone;
}

void Schedule::append(Step step, std::vector<Buffer*> buffers) {
  for (Buffer* buffer : buffers) {
    if (buffer != nullptr) buffer->last_step = std::max(buffer->last_step, plan_.steps.size());
  }
  plan_.uses_device |= step.backend->device() != nullptr;
  plan_.steps.push_back(std::move(step));
  step_buffers_.push_back(std::move(buffers));
  if (preferred_.device() != nullptr) outlines_.emplace_back();
}

std::vector<Schedule::Item> Schedule::add_step(const Node& node, const Backend& backend, Kernel kernel,
                                               std::span<const Item> inputs, std::span<const Operand> types) {
  const std::span<const Operand> outputs = types.subspan(inputs.size());
  const bool uses_device = backend.device() != nullptr;
  const Address arena = {uses_device ? Address::kDeviceArena : Address::kHostArena};
  Step step;
  step.types = types;
  step.names.reserve(types.size());
  std::vector<Buffer*> buffers;
  buffers.reserve(types.size() + 1);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Item& input = inputs[index];
    const bool is_passed = input.storage != nullptr && !contains(kernel.captured, index);
    if (!is_passed) {
      buffers.push_back(nullptr);
    } else if (contains(kernel.strided, index)) {
      buffers.push_back(input.storage->uncut);
    } else if (const Value* state = input.storage->state) {
      buffers.push_back(new_buffer(absolute(environment_.state(*state, backend.device())), 0));
    } else {
      buffers.push_back(uses_device ? on_device(input) : on_host(input, contains(kernel.unaligned, index)));
    }
    step.names.push_back(input.storage != nullptr ? input.storage->name : nullptr);
  }
  if (!uses_device) await_downloads();

  std::vector<Item> results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    Storage& storage = storages_.emplace_back(Storage{&node.outputs[index]->name});
    buffers.push_back(new_buffer(arena, outputs[index].byte_count()));
    (uses_device ? storage.device : storage.host) = buffers.back();
    results.push_back({outputs[index], &storage});
    step.names.push_back(storage.name);
  }
  if (uses_device) {
    results[0].operand.cut_from = rows_cut_by(node, inputs);
    results[0].storage->uncut = buffers[0];
  }
  check_memory(kernel.scratch_bytes, environment_.options().memory_limit, "its working memory");
  buffers.push_back(kernel.scratch_bytes > 0 ? new_buffer(arena, kernel.scratch_bytes) : nullptr);

  for (const auto& transfer : kernel.transfers) plan_.transfers.push_back(transfer.get());
  step.kernel = std::move(kernel);
  step.backend = &backend;
  step.input_count = inputs.size();
  step.node = &node;
  append(std::move(step), std::move(buffers));
  if (const Kernel& bound = plan_.steps.back().kernel; bound.is_fusible) {
    outlines_.back() = {.node = &node, .output = outputs[0], .has_kernel = bound.run != nullptr};
    for (const Item& input : inputs) outlines_.back().inputs.push_back(input.operand);
  }
  return results;
}

void Schedule::add_output(const Item& item) {
  const Address output = {first_output_ + plan_.outputs.size()};
  plan_.outputs.push_back({item.operand.dtype, item.operand.shape});

  const Storage& storage = *item.storage;
  if (storage.host != nullptr && is_in_arena(*storage.host)) {
    storage.host->address = output;
    return;
  }
  const bool is_device_only = storage.host == nullptr && !item.operand.constant;
  if (!is_device_only && !item.operand.constant) await_downloads();
  Buffer* source = is_device_only ? storage.device : on_host(item, true);
  add_copy(item, source, new_buffer(output, item.operand.byte_count()));
}

// Steps keep their positions until the arenas are laid out. A removed one has no backend.
void Schedule::fuse_steps() {
  std::unordered_map<const Buffer*, BufferId> ids = {{nullptr, kNoBuffer}};
  const auto id_of = [&](const Buffer* buffer) {
    return ids.try_emplace(buffer, ids.size() - 1).first->second;
  };
  for (size_t index = 0; index < outlines_.size(); ++index) {
    const std::span<Buffer* const> buffers = step_buffers_[index];
    const size_t input_count = plan_.steps[index].input_count;
    for (const Buffer* input : buffers.first(input_count))
      outlines_[index].input_buffers.push_back(id_of(input));
    outlines_[index].output_buffer = id_of(buffers[input_count]);
  }

  std::vector<FusedStep> fused = preferred_.fuse(outlines_, environment_.threads(), environment_.tuning());
  if (fused.empty()) return;
  const std::vector<Step> steps = plan_.steps;
  const std::vector<std::vector<Buffer*>> buffers = step_buffers_;
  for (FusedStep& step : fused) replace_step(std::move(step), steps, buffers);
}

void Schedule::replace_step(FusedStep fused, const std::vector<Step>& steps,
                            const std::vector<std::vector<Buffer*>>& buffers) {
  const Step& old = steps[fused.step];
  Buffer* output = buffers[fused.step][old.input_count];
  Step& step = plan_.steps[fused.step] = {};
  std::vector<Buffer*>& operands = step_buffers_[fused.step] = {};
  if (!fused.kernel) {
    output->bytes = 0;
    return;
  }

  std::vector<Operand> types;
  for (const auto& [source, position] : fused.inputs) {
    Buffer* input = operands.emplace_back(buffers[source][position]);
    input->last_step = std::max(input->last_step, fused.step);
    types.push_back(steps[source].types[position]);
    step.names.push_back(steps[source].names[position]);
  }
  const Buffer scratch = {{fused.kernel.scratch_bytes, fused.step, fused.step}, output->address};
  operands.insert(operands.end(), {output, scratch.bytes > 0 ? &buffers_.emplace_back(scratch) : nullptr});
  types.push_back(old.types.back());
  step.types = keep(std::move(types));
  step.names.push_back(old.names.back());
  step.kernel = std::move(fused.kernel);
  step.backend = old.backend;
  step.input_count = fused.inputs.size();
  step.node = old.node;
}

void Schedule::find_device_operands() {
  plan_.is_for_device.assign(first_output_ + plan_.outputs.size() - Address::kFirstInput, true);
  for (const Step& step : plan_.steps) {
    for (const Address& operand : step.operands) {
      if (operand.region < Address::kFirstInput || step.backend->device() != nullptr) continue;
      plan_.is_for_device[operand.region - Address::kFirstInput] = false;
    }
  }
}

// An output may have an input's memory if one kernel updates it in place, and no other reads the input.
void Schedule::find_shared_inputs() {
  plan_.shared_inputs.assign(plan_.outputs.size(), Plan::kNoInput);
  std::vector<int> uses(first_output_);
  for (const Step& step : plan_.steps) {
    for (const Address& operand : step.operands) {
      if (operand.region < first_output_) ++uses[operand.region];
    }
  }
  for (const Step& step : plan_.steps) {
    for (const auto& [input, output] : step.kernel.updates_in_place) {
      const size_t source = step.operands[input].region;
      const size_t target = step.operands[step.input_count + output].region;
      if (source >= Address::kFirstInput && source < first_output_ && uses[source] == 1 &&
          target >= first_output_)
        plan_.shared_inputs[target - first_output_] = source - Address::kFirstInput;
    }
  }
}

// Lets a step's output take the place of an input that nothing reads afterwards.
void Schedule::overwrite_in_place(size_t step_index) {
  const Step& step = plan_.steps[step_index];
  const std::vector<Buffer*>& buffers = step_buffers_[step_index];
  if (step.kernel.overwritable == 0) return;
  Buffer* output = buffers[step.input_count];
  if (!is_in_arena(*output)) return;

  const auto is_replaceable = [&](const Buffer* owner) {
    if (owner == nullptr || !is_in_arena(*owner) || owner->last_step != step_index) return false;
    for (size_t index = 0; index < step.input_count; ++index) {
      const bool suits = contains(step.kernel.overwritable, index) &&
                         step.types[index].dtype == step.types[step.input_count].dtype;
      if (owner_of(buffers[index]) == owner && !suits) return false;
    }
    return owner->bytes == output->bytes;
  };
  for (size_t index = 0; index < step.input_count; ++index) {
    Buffer* owner = owner_of(buffers[index]);
    if (!is_replaceable(owner)) continue;
    output->overwrites = owner;
    owner->last_step = output->last_step;
    return;
  }
}

size_t Schedule::lay_out(Address::Region arena) {
  std::vector<ArenaBuffer*> placed;
  for (Buffer& buffer : buffers_) {
    if (buffer.address.region == arena && buffer.overwrites == nullptr) placed.push_back(&buffer);
  }
  const auto is_earlier = [](const ArenaBuffer* left, const ArenaBuffer* right) {
    return left->first_step < right->first_step;
  };
  std::stable_sort(placed.begin(), placed.end(), is_earlier);
  return lay_out_arena(placed);
}

Plan Schedule::finish() {
  if (plan_.uses_device) {
    fuse_steps();
  } else {
    round_early();
    chain_steps();
  }
  for (size_t index = 0; index < plan_.steps.size(); ++index) overwrite_in_place(index);
  plan_.host_bytes = lay_out(Address::kHostArena);
  plan_.device_bytes = lay_out(Address::kDeviceArena);
  check_memory(std::max(plan_.host_bytes, plan_.device_bytes), environment_.options().memory_limit,
               "the plan");

  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    plan_.steps[index].operands.reserve(step_buffers_[index].size());
    for (Buffer* buffer : step_buffers_[index]) {
      const Buffer* owner = owner_of(buffer);
      Address address = owner != nullptr ? owner->address : Address();
      if (owner != nullptr && is_in_arena(*owner)) address.offset = owner->offset;
      plan_.steps[index].operands.push_back(address);
    }
  }
  std::erase_if(plan_.steps, [](const Step& step) { return step.backend == nullptr; });
  find_device_operands();
  find_shared_inputs();

  // The inputs are all uploaded first, so that no copy comes between the kernels that a device records.
  const auto uploads_input = [this](const Step& step) {
    return step.node == nullptr && step.operands[0].region >= Address::kFirstInput &&
           step.operands[0].region < first_output_ && step.operands[1].region == Address::kDeviceArena;
  };
  std::stable_partition(plan_.steps.begin(), plan_.steps.end(), uploads_input);
  return std::move(plan_);
}

}  // namespace doppio
