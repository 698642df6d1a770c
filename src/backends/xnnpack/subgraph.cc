#include "backends/xnnpack/subgraph.h"

#include <unistd.h>

#include <cstring>

#include "core/fork.h"
#include "core/memory.h"

namespace doppio::xnnpack {
namespace {

using Id = Subgraph::Id;
using Kind = Activation::Kind;

// The output, an input, and a second input or a residual.
constexpr size_t kMostExternals = 3;
constexpr Id kOutputId = 0;
constexpr uintptr_t kSmallestPage = 4096;

void check(xnn_status status) {
  if (status == xnn_status_out_of_memory) fail(Fault::kLimit, "XNNPACK is out of memory");
  if (status != xnn_status_success)
    fail(Fault::kDevice, "XNNPACK failed with status {}", static_cast<int>(status));
}

// Floats that XNNPACK may read a little past the end of.
Tensor allocate_padded(const Shape& shape) {
  const std::shared_ptr<std::byte> memory =
      allocate_bytes(byte_count(DType::kFloat32, shape) + XNN_EXTRA_BYTES);
  return Tensor::wrap(DType::kFloat32, shape, memory.get(), memory);
}

// XNNPACK reads up to XNN_EXTRA_BYTES past an input, which can only fault if that starts another page.
bool ends_near_page(const std::byte* input, size_t bytes) {
  const uintptr_t last = reinterpret_cast<uintptr_t>(input) + bytes - 1;
  return last / kSmallestPage != (last + XNN_EXTRA_BYTES) / kSmallestPage;
}

// A runtime holds its operands' addresses, so runs take turns at it, and overlap in different layers. One for
// each run would mean a copy of the packed weights for each.
class Runtime {
 public:
  struct Input {
    size_t index;
    size_t bytes;
    size_t scratch_offset;
  };

  Runtime(std::shared_ptr<const Pool> pool, std::vector<Input> inputs,
          std::vector<std::shared_ptr<const Tensor>> constants)
      : pool_(std::move(pool)), inputs_(std::move(inputs)), constants_(std::move(constants)) {}

  xnn_status create(xnn_subgraph_t subgraph) {
    xnn_runtime_t runtime = nullptr;
    const xnn_status status = xnn_create_runtime_v2(subgraph, pool_->handle(), 0, &runtime);
    handle_.reset(runtime);
    return status;
  }

  void run(const Frame& frame) {
    Addresses addresses = {frame.output()};
    for (size_t position = 0; position < inputs_.size(); ++position) {
      const Input& input = inputs_[position];
      void* address = frame.inputs[input.index];
      if (ends_near_page(frame.input(input.index), input.bytes)) {
        address = std::memcpy(frame.scratch + input.scratch_offset, address, input.bytes);
      }
      addresses[position + 1] = address;
    }

    pool_->handle();  // For its check.
    const std::lock_guard lock(mutex_);
    if (addresses != addresses_) set_up(addresses);
    check(xnn_invoke_runtime(handle_.get()));
  }

 private:
  using Addresses = std::array<void*, kMostExternals>;

  void set_up(const Addresses& addresses) {
    std::array<xnn_external_value, kMostExternals> externals = {};
    for (Id id = 0; id < kMostExternals; ++id) externals[id] = {id, addresses[id]};
    addresses_ = {};
    check(xnn_setup_runtime(handle_.get(), inputs_.size() + 1, externals.data()));
    addresses_ = addresses;
  }

  std::shared_ptr<const Pool> pool_;
  std::vector<Input> inputs_;
  std::vector<std::shared_ptr<const Tensor>> constants_;  // XNNPACK asks that they outlive the runtime.
  std::unique_ptr<xnn_runtime, decltype(&xnn_delete_runtime)> handle_ = {nullptr, xnn_delete_runtime};
  Mutex mutex_;
  Addresses addresses_ = {};
};

}  // namespace

Pool::Pool(int threads) : process_(getpid()) {
  if (threads <= 1) return;
  handle_ = pthreadpool_create(threads);
  if (handle_ == nullptr) fail(Fault::kLimit, "cannot start {} threads", threads);
}

Pool::~Pool() {
  if (handle_ != nullptr && getpid() == process_) pthreadpool_destroy(handle_);
}

pthreadpool_t Pool::handle() const {
  if (handle_ != nullptr && getpid() != process_) {
    fail(Fault::kUnsupported,
         "XNNPACK's threads did not survive fork(): load the model again in this process");
  }
  return handle_;
}

Subgraph::Subgraph(const Binding& binding, std::shared_ptr<const Pool> pool)
    : binding_(binding), pool_(std::move(pool)), handle_(nullptr, xnn_delete_subgraph) {
  xnn_subgraph_t subgraph = nullptr;
  check(xnn_create_subgraph(kMostExternals, 0, &subgraph));
  handle_.reset(subgraph);
}

void Subgraph::attempt(FunctionRef<xnn_status()> step) {
  if (is_refused_) return;
  const xnn_status status = step();
  if (status == xnn_status_out_of_memory) check(status);
  is_refused_ = status != xnn_status_success;
}

Id Subgraph::add_value(const Shape& shape, const void* data, Id external, uint32_t flags) {
  is_refused_ = is_refused_ || shape.size() > XNN_MAX_TENSOR_DIMS;
  // A scalar becomes one element.
  std::vector<size_t> sizes(std::max<size_t>(shape.size(), 1), 1);
  std::copy(shape.begin(), shape.end(), sizes.begin());
  Id id = XNN_INVALID_VALUE_ID;
  attempt([&] {
    return xnn_define_tensor_value(handle_.get(), xnn_datatype_fp32, sizes.size(), sizes.data(), data,
                                   external, flags, &id);
  });
  return id;
}

Id Subgraph::input(size_t index, const Shape& shape) {
  inputs_.push_back(index);
  return add_value(shape, nullptr, static_cast<Id>(inputs_.size()), XNN_VALUE_FLAG_EXTERNAL_INPUT);
}

Id Subgraph::output(const Shape& shape) {
  return add_value(shape, nullptr, kOutputId, XNN_VALUE_FLAG_EXTERNAL_OUTPUT);
}

Id Subgraph::constant(size_t index, const Shape& shape, FunctionRef<void(const float*, float*)> arrange) {
  const std::string layout = text("xnnpack {} {}", binding_.node().op(), describe(shape));
  constants_.push_back(binding_.pack<Tensor>(index, layout, [&]() -> std::shared_ptr<const void> {
    auto arranged = std::make_shared<Tensor>(allocate_padded(shape));
    arrange(binding_.input(index).constant.aligned().data<float>(), arranged->data<float>());
    return arranged;
  }));
  captured_ |= inputs_at(index);
  return add_value(shape, constants_.back()->bytes());
}

Id Subgraph::constant(size_t index) {
  const Operand& operand = binding_.input(index);
  return constant(index, operand.shape,
                  [&](const float* source, float* target) { std::copy_n(source, operand.size(), target); });
}

Kernel Subgraph::finish(const char* name, const Shape& shape, Define define, const Activation& activation,
                        Id residual) {
  if (!is_definable(activation)) return {};
  const bool is_clamp = activation.kind == Kind::kClip;
  const bool activates = !is_clamp && activation.kind != Kind::kNone;
  const Bounds bounds = is_clamp ? Bounds{activation.alpha, activation.beta} : Bounds();

  const Id sum = activates ? add_value(shape) : output(shape);
  if (residual == XNN_INVALID_VALUE_ID) {
    attempt([&] { return define(handle_.get(), bounds, sum); });
  } else {
    const Id product = add_value(shape);
    attempt([&] { return define(handle_.get(), {}, product); });
    attempt(
        [&] { return define_arithmetic(handle_.get(), Arithmetic::kAdd, bounds, product, residual, sum); });
  }
  if (activates) {
    const Id result = output(shape);
    attempt([&] { return define_activation(handle_.get(), activation, sum, result); });
  }
  return create_kernel(name);
}

Kernel Subgraph::finish_activation(const Shape& shape, const Activation& activation) {
  if (!is_definable(activation)) return {};
  const Id source = input(0, shape);
  const Id result = output(shape);
  attempt([&] { return define_activation(handle_.get(), activation, source, result); });
  return create_kernel("activation");
}

Kernel Subgraph::create_kernel(const char* name) {
  std::vector<Runtime::Input> inputs;
  size_t scratch_bytes = 0;
  for (const size_t index : inputs_) {
    inputs.push_back({index, binding_.input(index).byte_count(), scratch_bytes});
    scratch_bytes += round_up(static_cast<int64_t>(inputs.back().bytes) + XNN_EXTRA_BYTES, kHostAlignment);
  }

  const auto runtime = std::make_shared<Runtime>(pool_, std::move(inputs), constants_);
  attempt([&] { return runtime->create(handle_.get()); });
  if (is_refused_) return {};
  return {name, [runtime](const Frame& frame) { runtime->run(frame); }, scratch_bytes, captured_};
}

}  // namespace doppio::xnnpack
