#include "runtime/context.h"

#include "core/memory.h"

namespace doppio {
namespace {

class StreamUse {
 public:
  explicit StreamUse(Stream* stream) : stream_(stream) {
    if (stream_ != nullptr) stream_->enter();
  }
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse() {
    if (stream_ != nullptr) stream_->leave();
  }

 private:
  Stream* stream_;
};

[[noreturn]] void rethrow_at_step(const Error& error, const Step& step) {
  if (step.node == nullptr) throw error;
  std::vector<Facts> facts(step.input_count);
  std::vector<const Facts*> inputs;
  for (size_t index = 0; index < step.input_count; ++index) {
    facts[index] = {.dtype = step.types[index].dtype, .shape = to_dims(step.types[index].shape)};
    inputs.push_back(facts[index].dtype != DType::kUndefined ? &facts[index] : nullptr);
  }
  rethrow_at(error, *step.node, inputs);
}

// Adds one operand to a report. `name` is null for a constant.
void add_operand(StepReport& report, bool is_output, const std::string* name, const std::string& type) {
  if (is_output && report.outputs.empty()) {
    report.shapes += " -> ";
  } else if (!report.shapes.empty()) {
    report.shapes += ", ";
  }
  report.shapes += type;
  if (is_output) report.outputs.push_back(name != nullptr ? *name : std::string());
  if (!is_output && name != nullptr) report.inputs.push_back(*name);
}

}  // namespace

Context::Context(const Environment& environment)
    : environment_(environment), lanes_(environment.device_count()) {
  for (size_t index = 0; index < lanes_.size(); ++index) {
    if (const Device* device = environment.preferred(index).device())
      lanes_[index].stream = device->create_stream(environment.threads());
  }
}

void Context::begin(const RunOptions& options) {
  options_ = &options;
  if (options.observe) start_ = Clock::now();
  if (options.stream == nullptr && !options.outputs_on_device) return;
  if (first_stream() == nullptr) reject("a stream, or outputs on the device, need a model that is on a GPU");
  if (options.stream != nullptr) first_stream()->wait_for(options.stream);
}

void Context::settle() {
  if (options_->stream == nullptr) return;
  const StreamUse use(first_stream());
  first_stream()->synchronize();
}

Tensor Context::to_host(const Tensor& tensor) {
  if (tensor.device() != nullptr) settle();
  return on_host(tensor);
}

void Context::poll() const {
  if (options_->cancelled && options_->cancelled()) fail(Fault::kCancelled, "the run was cancelled");
}

std::byte* Context::Arena::reserve(size_t wanted, FunctionRef<std::shared_ptr<std::byte>(size_t)> allocate) {
  if (wanted > bytes) {
    // A decoder's plans grow a little with each token; the margin spares most of them a new block.
    const size_t size = bytes == 0 ? wanted : wanted + wanted / 8;
    *this = {};
    *this = {allocate(size), size};
  }
  return memory.get();
}

void Context::execute(const Plan& plan, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  Lane& lane = lanes_[plan.device];
  Stream* stream = lane.stream.get();
  const StreamUse use(plan.uses_device ? stream : nullptr);
  const auto on_host = [](size_t bytes) { return allocate_bytes(bytes); };
  const auto on_device = [&](size_t bytes) {
    return environment_.preferred(plan.device).device()->allocate(bytes);
  };
  regions_.assign({0, reinterpret_cast<uintptr_t>(host_.reserve(plan.host_bytes, on_host)),
                   reinterpret_cast<uintptr_t>(lane.arena.reserve(plan.device_bytes, on_device))});
  for (const auto tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) regions_.push_back(reinterpret_cast<uintptr_t>(tensor.bytes()));
  }

  if (!plan.transfers.empty()) stream->prefetch(plan.transfers);
  if (plan.uses_device && !options_->observe) {
    const auto run = [&](const Step& step) { run_step(step, stream); };
    lane.replays.execute(plan, *stream, regions_[Address::kDeviceArena], run, [this] { poll(); });
    stream->synchronize();
    return;
  }
  for (const Step& step : plan.steps) {
    poll();
    const bool is_wait = step.node == nullptr && step.types.empty();
    if (options_->observe && !is_wait) {
      observe_step(step, stream);
    } else {
      run_step(step, stream);
    }
  }
  if (plan.uses_device) stream->synchronize();
}

void Context::run_step(const Step& step, Stream* stream) {
  pointers_.resize(step.operands.size());
  for (size_t index = 0; index < step.operands.size(); ++index) {
    const Address& address = step.operands[index];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a device's addresses are numbers to the host.
    pointers_[index] = reinterpret_cast<void*>(regions_[address.region] + address.offset);
  }
  const std::span<void* const> operands(pointers_.data(), pointers_.size() - 1);
  try {
    step.kernel.run({operands.first(step.input_count), operands.subspan(step.input_count),
                     static_cast<std::byte*>(pointers_.back()), environment_.threads(), stream});
  } catch (const Error& error) {
    rethrow_at_step(error, step);
  }
}

void Context::observe_step(const Step& step, Stream* stream) {
  StepReport description;
  description.node = step.node != nullptr ? step.node->name : std::string();
  description.op = step.node != nullptr ? step.node->op() : "Copy";
  description.kernel = step.kernel.name;
  description.is_reference = step.kernel.is_reference;
  description.device = step.backend->name();
  for (size_t index = 0; index < step.types.size(); ++index) {
    const Operand& type = step.types[index];
    if (type.dtype == DType::kUndefined) continue;
    add_operand(description, index >= step.input_count, step.names[index], describe(type.dtype, type.shape));
  }

  const Clock::time_point start = Clock::now();
  run_step(step, stream);
  if (step.backend->device() != nullptr) stream->synchronize();
  report(description, start);
}

Tensors Context::execute(const Node& node, const Tensors& inputs, FunctionRef<Tensors()> run) {
  poll();
  if (!options_->observe) return run();

  const Clock::time_point start = Clock::now();
  Tensors results = run();
  StepReport description;
  description.node = node.name;
  description.op = node.op();
  description.kernel = "unplanned";
  description.is_reference = !node.schema->has(kControlFlow);
  description.device = environment_.cpu().name();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value* input = node.inputs[index];
    if (input != nullptr)
      add_operand(description, false, input->constant ? nullptr : &input->name, describe(inputs[index]));
  }
  for (size_t index = 0; index < results.size(); ++index) {
    add_operand(description, true, &node.outputs[index]->name, describe(results[index]));
  }
  // The steps of a subgraph have reported their own time.
  report(description, node.schema->has(kControlFlow) ? Clock::now() : start);
  return results;
}

void Context::report(StepReport& step, Clock::time_point start) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  step.duration_us = Microseconds(Clock::now() - start).count();
  step.start_us = Microseconds(start - start_).count();
  options_->observe(step);
}

Context::Lists& Context::push_lists() {
  if (depth_ == lists_.size()) lists_.emplace_back();
  return lists_[depth_++];
}

void Context::pop_lists() {
  Lists& lists = lists_[--depth_];
  lists.slots.clear();
  lists.inputs.clear();
  lists.outputs.clear();
}

}  // namespace doppio
