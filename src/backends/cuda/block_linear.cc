// Products with packed weights: doppio.BlockLinear and com.microsoft.MatMulNBits. Our kernels decode the
// weights in their registers. Where cuBLASLt is faster with many tokens, they are decoded a slab at a time.
#include "backends/cuda/batch_product.h"
#include "backends/cuda/gemm.h"
#include "graph/operators/language.h"

namespace doppio::cuda {
namespace {

// Past this, decoding the weights once costs less than decoding them for each group of tokens.
constexpr int kMostDirectTokens = 128;

// The kernel that normalises the activations and rounds them, into scratch memory.
class Rounding {
 public:
  Rounding(const Gpu& gpu, const InputRows& input, int group, ScratchLayout& scratch)
      : launch_(overlapping_launch(gpu, "round_rows_f16", round_up(input.tokens, group), kProductThreads)),
        group_(group),
        halves_(scratch.reserve<uint16_t>(int64_t{launch_.blocks} * input.padded_depth)),
        factors_(scratch.reserve<float>(input.tokens)) {}

  RoundedRows run(const Frame& frame, const InputRows& input) const {
    const RoundArguments arguments = {input, {halves_.in(frame), factors_.in(frame), group_}};
    CudaStream::of(frame).launch(launch_, &arguments);
    return arguments.rounded;
  }

 private:
  Launch launch_;
  int group_;
  Scratch<uint16_t> halves_;
  Scratch<float> factors_;
};

// `width` is the most tokens that the kernel takes at a time. Empty if its shared memory does not fit.
Kernel multiply_directly(const Target& target, const Product& product, int width) {
  const InputRows& input = product.input;
  const int group = width == kFewTokens ? input.tokens : width;
  const std::optional<DirectProduct> direct =
      plan_direct(target.gpu, product, "multiply_tiles", width, group);
  if (!direct) return {};
  const Launch launch = direct->launch;

  ScratchLayout scratch;
  std::optional<Rounding> rounding;
  if (width > 1) rounding.emplace(target.gpu, input, group, scratch);
  const auto run = [=](const Frame& frame) {
    ProductArguments arguments = direct->arguments;
    arguments.input = product.input_in(frame);
    arguments.ending = product.ending_in(frame);
    if (!rounding) return CudaStream::of(frame).launch_phase({launch, arguments});
    arguments.rounded = rounding->run(frame, arguments.input);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "multiply_tiles", .run = run, .scratch_bytes = scratch.bytes()};
}

struct Slab {
  SlabArguments arguments = {};
  Launch expand = {};
  std::shared_ptr<const Gemm> gemm = nullptr;
  Launch finish = {};
  std::shared_ptr<const StreamedSlab> streamed = nullptr;
};

std::shared_ptr<const StreamedSlab> stream_slab(const Gpu& gpu, const Product& product, int64_t first,
                                                int64_t end) {
  const auto slab = std::make_shared<StreamedSlab>(gpu);
  for (size_t matrix = 0; matrix < product.streamed.size(); ++matrix) {
    const int64_t own = ceil_div(product.stack.matrices[matrix].rows, kTileRows);
    slab->add(matrix, product.streamed[matrix], std::max<int64_t>(first / product.tile_step(), 0),
              std::min(end / product.tile_step(), own));
    if (product.stack.is_gated) continue;
    first -= own;
    end -= own;
  }
  return slab;
}

int64_t tiles_in_slab(int64_t tile_count, int64_t padded_depth, int64_t tokens) {
  const int64_t size = tile_count * kTileRows * std::max(padded_depth, tokens);
  return round_up(ceil_div(tile_count, ceil_div(size, kMostSlabWeights)), 2);
}

Slab plan_slab(const Target& target, const Product& product, int first_tile, int tiles) {
  const int64_t tokens = product.input.tokens;
  const int64_t depth = product.input.padded_depth;
  const int64_t columns = int64_t{tiles} * kTileRows;
  const auto is_ragged = [](const auto& weight) { return weight->matrix.rows % kVectorWidth != 0; };
  const int width = std::any_of(product.weights.begin(), product.weights.end(), is_ragged) ? 1 : kVectorWidth;
  const int64_t threads_per_token = columns / product.tile_step() / width;

  Slab slab;
  slab.arguments.stack = product.stack;
  slab.arguments.first_tile = first_tile;
  slab.arguments.tiles = tiles;
  slab.arguments.count = static_cast<uint32_t>(tokens * threads_per_token);
  slab.arguments.threads_per_token = divisor_of(threads_per_token);
  slab.expand = launch_for(target.gpu, "expand_slab_f16", tiles * depth / kTileDepth * kWarpSize);
  slab.finish = launch_for(target.gpu, text("finish_slab_{}", width), slab.arguments.count);
  if (!product.streamed.empty())
    slab.streamed = stream_slab(target.gpu, product, first_tile, first_tile + tiles);
  Epilogue none;
  slab.gemm = Gemm::plan(target,
                         {.dtype = DType::kFloat16,
                          .rows = tokens,
                          .columns = columns,
                          .depth = depth,
                          .left = {depth},
                          .right = {depth},
                          .result = {columns},
                          .is_right_transposed = true,
                          .has_float_result = true},
                         none);
  return slab;
}

Kernel multiply_by_slabs(const Target& target, const Product& product) {
  const InputRows& input = product.input;
  const int64_t tile_count = product.stack.tile_count;
  const int64_t tiles = tiles_in_slab(tile_count, input.padded_depth, input.tokens);
  if (tiles * kTileRows * std::max(input.padded_depth, input.tokens) > kMaxElements) return {};

  std::vector<Slab> slabs;
  size_t workspace_bytes = 0;
  int64_t streamed_bytes = 0;
  std::vector<std::shared_ptr<const Transfer>> transfers;
  for (int64_t first = 0; first < tile_count; first += tiles) {
    slabs.push_back(plan_slab(target, product, static_cast<int>(first),
                              static_cast<int>(std::min(tiles, tile_count - first))));
    if (!slabs.back().gemm) return {};
    workspace_bytes = std::max(workspace_bytes, slabs.back().gemm->scratch_bytes());
    if (const auto& streamed = slabs.back().streamed) {
      streamed_bytes = std::max(streamed_bytes, streamed->scratch_bytes());
      transfers.push_back(streamed);
    }
  }
  ScratchLayout scratch;
  const Rounding rounding(target.gpu, input, 1, scratch);
  const auto weights = scratch.reserve<uint16_t>(tiles * kTileRows * input.padded_depth);
  const auto sums = scratch.reserve<float>(tiles * kTileRows * input.tokens);
  const auto workspace = scratch.reserve(static_cast<int64_t>(workspace_bytes));
  const auto streamed = scratch.reserve(streamed_bytes);

  const auto run = [=](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    const RoundedRows rounded = rounding.run(frame, product.input_in(frame));
    for (const Slab& slab : slabs) {
      SlabArguments arguments = slab.arguments;
      arguments.weights = weights.in(frame);
      arguments.sums = sums.in(frame);
      arguments.token_factors = rounded.factors;
      arguments.ending = product.ending_in(frame);
      if (slab.streamed) slab.streamed->load(stream, streamed.in(frame), arguments.stack);
      stream.launch(slab.expand, &arguments);
      slab.gemm->run(stream, {rounded.halves, arguments.weights, sums.in(frame), workspace.in(frame)});
      stream.launch(slab.finish, &arguments);
    }
  };
  return {.name = transfers.empty() ? "multiply_slabs" : "multiply_streamed",
          .run = run,
          .scratch_bytes = scratch.bytes(),
          .transfers = transfers};
}

Kernel multiply(const Target& target, const Product& product, unsigned captured) {
  const InputRows& input = product.input;
  Kernel kernel;
  const bool is_resident = product.streamed.empty();
  // One token is quicker to round in every block than in a kernel of its own.
  if (is_resident && input.tokens == 1 && product.has_usual_tokens())
    kernel = multiply_directly(target, product, 1);
  if (is_resident && input.tokens > kManyTokens) kernel = multiply_batch(target, product);
  if (!kernel && is_resident && input.tokens <= kMostDirectTokens) {
    kernel = multiply_directly(target, product, input.tokens <= kFewTokens ? kFewTokens : kManyTokens);
  }
  if (!kernel) kernel = multiply_by_slabs(target, product);
  kernel.captured = captured;
  return kernel;
}

}  // namespace

Footprint footprint_of_block_linear(const Target& target, const Node& node, int64_t rows) {
  const BlockLinear op = BlockLinear::read(node.attributes);
  const int64_t depth = node.input(BlockLinear::kX)->dim(1).value();
  Footprint footprint = {};
  int64_t tile_count = 0;
  for (size_t index = 0; index < op.encodings.size(); ++index) {
    const int64_t columns = node.input(BlockLinear::kFirstWeight + index)->constant.shape()[0];
    footprint.weights += packed_bytes(target, op.encodings[index], columns, depth);
    tile_count += ceil_div(columns, kTileRows);
  }
  const int64_t padded_depth = round_up(depth, kTileDepth);
  const int64_t slab_rows = tiles_in_slab(tile_count, padded_depth, rows) * kTileRows;
  // In float32, the whole matrix is decoded.
  footprint.scratch =
      may_round(target) ? 2 * (rows + slab_rows) * padded_depth + 4 * slab_rows * rows + Gemm::kMostWorkspace
                        : 4 * tile_count * kTileRows * (depth + 2 * rows) + Gemm::kMostWorkspace;
  footprint.streaming = may_round(target) ? slab_rows * (2 * padded_depth + 4) : 0;
  return footprint;
}

Kernel bind_block_linear(const Target& target, const Binding& binding) {
  return stream_block_linear(target, binding, {});
}

Kernel stream_block_linear(const Target& target, const Binding& binding, std::span<const HostPanels> host) {
  const BlockLinear op = BlockLinear::read(binding.attributes());
  const auto weights = binding.inputs().subspan(BlockLinear::kFirstWeight);
  const auto is_packable = [](const Operand& weight) { return weight.constant && weight.size() > 0; };
  if (!may_round(target) || !std::all_of(weights.begin(), weights.end(), is_packable)) return {};

  Product product(binding);
  product.norm = BlockLinear::kNorm;
  product.bias = BlockLinear::kBias;
  product.residual = BlockLinear::kResidual;
  product.input.epsilon = op.epsilon;
  product.stack.is_gated = op.is_gated;
  product.ending.activation = arguments_of(op.activation);
  product.ending.is_squared = op.is_squared;
  unsigned captured = 0;
  for (size_t index = 0; index < weights.size(); ++index) {
    const size_t input = BlockLinear::kFirstWeight + index;
    host.empty() ? product.add(pack_blocks(target, binding, input, op.encodings[index]), op.scales[index])
                 : product.add(stream_weight(target, binding, input, host[index]), op.scales[index]);
    captured |= inputs_at(input);
  }
  return multiply(target, product, captured);
}

Kernel bind_n_bits(const Target& target, const Binding& binding) {
  // ONNX Runtime's number for float16. Lower levels ask for float32, or for the type of the input.
  constexpr int64_t kHalfAccuracy = 2;
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.input(NBits::kX).dtype;
  const bool wants_float = dtype == DType::kFloat32 && !target.prefers_halves &&
                           attributes.integer("accuracy_level", 0) < kHalfAccuracy;
  if (!may_round(target) || !is_kernel_float(dtype) || wants_float) return {};

  const auto is_weight = [&](size_t index) { return !binding.has(index) || binding.input(index).is_weight; };
  if (!is_weight(NBits::kCodes) || !is_weight(NBits::kScales) || !is_weight(NBits::kZeroPoints)) return {};
  if (attributes.integer("bits", 4) != 4 || attributes.integer("block_size") % kRunLength != 0 ||
      binding.input(NBits::kCodes).dtype != DType::kUint8 ||
      binding.input(NBits::kCodes).size() > kMaxElements / 2 || binding.has(NBits::kGroups) ||
      (binding.has(NBits::kBias) && binding.input(NBits::kBias).dtype != dtype)) {
    return {};
  }

  Product product(binding);
  product.bias = NBits::kBias;
  product.add(pack_n_bits(target, binding), 1);
  return multiply(target, product, inputs_at(NBits::kCodes, NBits::kScales, NBits::kZeroPoints));
}

}  // namespace doppio::cuda
