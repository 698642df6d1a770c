// The operators that run on a GPU. Each function is called with the GPU's context current, and with no
// operand over kMaxElements but a cache or a packed weight; it returns an empty kernel to decline.
#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/layout.h"

namespace doppio::cuda {

constexpr bool kHasCudnn = DOPPIO_USE_CUDNN != 0;

// With their versions.
std::string describe_blas();
std::string describe_cudnn();

// What a model's bindings share.
struct Target {
  const Gpu& gpu;
  bool allows_tf32 = false;
  bool is_exact = false;        // Whether products with packed weights must be in float32.
  bool prefers_halves = false;  // Whether the user asked for a 16-bit type.
  bool allows_float8 = false;   // Whether the activations of FP8 weights may be rounded to that type.

  // cuDNN's plans are slow to make, and a network repeats its layers' sizes.
  struct {
    std::mutex mutex = {};
    std::shared_ptr<void> handle = {};
    std::map<std::string, std::weak_ptr<const void>> plans = {};
  } mutable cudnn = {};
};

Kernel bind_elementwise(const Target& target, const Binding& binding);

Kernel bind_transpose(const Target& target, const Binding& binding);
Kernel bind_expand(const Target& target, const Binding& binding);
Kernel bind_tile(const Target& target, const Binding& binding);
Kernel bind_slice(const Target& target, const Binding& binding);
Kernel bind_concat(const Target& target, const Binding& binding);
Kernel bind_pad(const Target& target, const Binding& binding);
Kernel bind_gather(const Target& target, const Binding& binding);
Kernel bind_gather_elements(const Target& target, const Binding& binding);
Kernel bind_gather_nd(const Target& target, const Binding& binding);
Kernel bind_scatter_nd(const Target& target, const Binding& binding);

Kernel bind_random(const Target& target, const Binding& binding);
Kernel bind_recurrence(const Target& target, const Binding& binding);
Kernel bind_reduction(const Target& target, const Binding& binding);
Kernel bind_norm(const Target& target, const Binding& binding);
Kernel bind_softmax(const Target& target, const Binding& binding);
Kernel bind_pool(const Target& target, const Binding& binding);

Kernel bind_linear(const Target& target, const Binding& binding);
Kernel bind_matmul(const Target& target, const Binding& binding);
Kernel bind_convolution(const Target& target, const Binding& binding);
Kernel bind_attention(const Target& target, const Binding& binding);

Kernel bind_block_linear(const Target& target, const Binding& binding);
Kernel bind_n_bits(const Target& target, const Binding& binding);
Kernel bind_block_rows(const Target& target, const Binding& binding);
Kernel bind_paged_attention(const Target& target, const Binding& binding);
Kernel bind_experts(const Target& target, const Binding& binding);
Kernel bind_select_positions(const Target& target, const Binding& binding);
Kernel bind_grouped_linear(const Target& target, const Binding& binding);
Kernel bind_short_convolution(const Target& target, const Binding& binding);
Kernel bind_gated_recurrence(const Target& target, const Binding& binding);
Kernel bind_ttt_linear(const Target& target, const Binding& binding);
Kernel bind_bit_ttt(const Target& target, const Binding& binding);
Kernel bind_sample(const Target& target, const Binding& binding);

// Without `host`, these are the same as those above.
Kernel stream_block_linear(const Target& target, const Binding& binding, std::span<const HostPanels> host);
Kernel stream_experts(const Target& target, const Binding& binding, std::span<const HostPanels> host);

Footprint footprint_of_block_linear(const Target& target, const Node& node, int64_t rows);
Footprint footprint_of_experts(const Target& target, const Node& node, int64_t rows);

// What doppio.Linear and doppio.Conv do after the product.
struct Epilogue {
  static constexpr size_t kBias = 2;
  static constexpr size_t kResidual = 3;

  bool has_bias = false;
  bool has_residual = false;
  Activation activation = {};

  static Epilogue of(const Binding& binding) {
    return {binding.has(kBias), binding.has(kResidual), Activation::read(binding.attributes())};
  }

  // Whether a residual, if there is one, has the output's size and so its layout.
  static bool has_plain_residual(const Binding& binding) {
    return !binding.has(kResidual) || binding.input(kResidual).size() == binding.output().size();
  }

  bool is_empty() const { return !has_bias && !has_residual && activation.kind == Activation::Kind::kNone; }

  // Whether the libraries lack its activation. Then the node is best declined, unless it has a residual to
  // add before it rounds: the activation becomes a step of its own, and joins what reads it.
  bool is_best_apart() const { return !has_residual && !has_library_activation(); }

  bool has_library_activation() const {
    return activation.kind == Activation::Kind::kNone || activation.kind == Activation::Kind::kGeluTanh ||
           is_relu();
  }

  bool is_relu() const {
    return activation.kind == Activation::Kind::kClip && activation.alpha == 0 &&
           activation.beta == std::numeric_limits<float>::infinity();
  }
};

// Extends `kernel` to apply an epilogue to its output, in place or, if it `writes_floats`, from scratch
// memory.
Kernel append_epilogue(const Target& target, const Binding& binding, const Epilogue& epilogue, Kernel kernel,
                       bool writes_floats = false);

}  // namespace doppio::cuda
