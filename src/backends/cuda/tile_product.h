// Planning the kernel of kernels/cuda/product.cuh, which decodes packed weights in its registers.
#pragma once

#include "backends/cuda/streamed_weights.h"
#include "runtime/scratch.h"

namespace doppio::cuda {

// The arguments that do not change from run to run.
struct Product {
  static constexpr size_t kAbsent = SIZE_MAX;

  std::vector<std::shared_ptr<const PackedWeight>> weights = {};
  std::vector<std::shared_ptr<const StreamedWeight>> streamed = {};  // For all of them, or none.
  Stack stack = {};
  InputRows input = {};
  Ending ending = {};
  size_t norm = kAbsent;  // Which inputs these are. The activations are the first.
  size_t bias = kAbsent;
  size_t residual = kAbsent;

  Product(DType dtype, int64_t tokens, int64_t depth, int64_t columns) {
    input.type = ending.type = *type_of(dtype);
    input.depth = static_cast<int>(depth);
    input.padded_depth = static_cast<int>(round_up(depth, kTileDepth));
    input.tokens = static_cast<int>(tokens);
    ending.columns = static_cast<int>(columns);
  }

  explicit Product(const Binding& binding)
      : Product(binding.input(0).dtype, binding.input(0).size() / binding.input(0).shape.back(),
                binding.input(0).shape.back(), binding.output().shape.back()) {}

  void add(std::shared_ptr<const PackedWeight> weight, float scale) {
    PackedMatrix& matrix = stack.matrices[weights.size()];
    matrix = weight->matrix;
    matrix.scale = scale;
    stack.tile_count += static_cast<int>(ceil_div(matrix.rows, kTileRows));
    weights.push_back(std::move(weight));
  }

  void add(const std::shared_ptr<const StreamedWeight>& weight, float scale) {
    add(std::shared_ptr<const PackedWeight>(weight, &weight->tiled), scale);
    streamed.push_back(weight);
  }

  // Row tiles that must stay together.
  int tile_step() const { return stack.is_gated ? 2 : 1; }

  // Whether a block can hold one in its registers, and read it four numbers at a time.
  bool has_usual_tokens() const {
    return input.type == Type::kFloat32 && input.depth % kVectorWidth == 0 &&
           input.depth <= kLongestShortToken;
  }

  InputRows input_in(const Frame& frame) const {
    InputRows rows = input;
    rows.x = frame.input(0);
    rows.norm = frame.input<float>(norm);
    return rows;
  }

  Ending ending_in(const Frame& frame) const {
    Ending bound = ending;
    bound.bias = frame.input(bias);
    bound.residual = frame.input(residual);
    bound.output = frame.output();
    return bound;
  }
};

struct DirectProduct {
  ProductArguments arguments;
  Launch launch;
};

// `width` is the most tokens that the kernel takes at a time, and `group` how many it does. Nothing if its
// shared memory does not fit.
std::optional<DirectProduct> plan_direct(const Gpu& gpu, const Product& product, std::string_view family,
                                         int width, int group);

// Whether products may be in float16. Otherwise they are computed in float32.
bool may_round(const Target& target);

}  // namespace doppio::cuda
