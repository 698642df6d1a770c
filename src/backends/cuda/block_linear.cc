// Products with packed weights: doppio.BlockLinear and com.microsoft.MatMulNBits. With few tokens, one kernel
// decodes the weights in its registers. With many, they are decoded a slab at a time, for cuBLASLt.
#include <bit>

#include "backends/cuda/gemm.h"
#include "backends/cuda/packed_weights.h"
#include "graph/operators/language.h"

namespace doppio::cuda {
namespace {

// Past this, decoding the weights once costs less than decoding them for each group of tokens.
constexpr int kMostDirectTokens = 128;

constexpr int64_t kMostSlabWeights = int64_t{1} << 26;
constexpr size_t kScratchAlignment = 256;
constexpr size_t kAbsent = SIZE_MAX;

struct RingSize {
  int stages;
  int stage_bytes;
};

// A stage of 1216 bytes is a tile of four bits, or two of two. Several tokens are read through the L1 cache,
// which gets what the rings leave.
constexpr RingSize kRingForOneToken = {kMostStages, 1216};
constexpr RingSize kRingForSeveral = {2, 2432};

// What a block leaves of its shared memory for the kernel's own variables.
constexpr int64_t kFixedSharedBytes = 1024;

// For two blocks: their variables, what the driver keeps for each, and rounding.
constexpr int64_t kPairMargin = 5 * kFixedSharedBytes;

// The arguments that do not change from run to run.
struct Product {
  std::vector<std::shared_ptr<const PackedWeight>> weights = {};
  Stack stack = {};
  InputRows input = {};
  Ending ending = {};
  size_t norm = kAbsent;  // Which inputs these are. The activations are the first.
  size_t bias = kAbsent;
  size_t residual = kAbsent;

  explicit Product(const Binding& binding) {
    const Operand& x = binding.input(0);
    input.type = ending.type = *type_of(x.dtype);
    input.depth = static_cast<int>(x.shape.back());
    input.padded_depth = static_cast<int>(round_up(input.depth, kTileDepth));
    input.tokens = static_cast<int>(x.size() / input.depth);
    ending.columns = static_cast<int>(binding.output().shape.back());
  }

  void add(std::shared_ptr<const PackedWeight> weight, float scale) {
    PackedMatrix& matrix = stack.matrices[weights.size()];
    matrix = weight->matrix;
    matrix.scale = scale;
    stack.tile_count += static_cast<int>(ceil_div(matrix.rows, kTileRows));
    weights.push_back(std::move(weight));
  }

  // Row tiles that must stay together.
  int tile_step() const { return stack.is_gated ? 2 : 1; }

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

// Returns the offset of `bytes` more of a kernel's scratch memory.
size_t reserve(size_t& total, size_t bytes) {
  return std::exchange(total, round_up(static_cast<int64_t>(total + bytes), kScratchAlignment));
}

// The kernel that normalises the activations and rounds them, into scratch memory.
class Rounding {
 public:
  Rounding(const Gpu& gpu, const InputRows& input, int group, size_t& scratch_bytes)
      : launch_(overlapping_launch(gpu, "round_rows_f16", round_up(input.tokens, group), kProductThreads)),
        group_(group),
        halves_(reserve(scratch_bytes, sizeof(uint16_t) * launch_.blocks * input.padded_depth)),
        factors_(reserve(scratch_bytes, sizeof(float) * input.tokens)) {}

  RoundedRows run(const Frame& frame, const InputRows& input) const {
    const RoundArguments arguments = {input,
                                      {reinterpret_cast<uint16_t*>(frame.scratch + halves_),
                                       reinterpret_cast<float*>(frame.scratch + factors_), group_}};
    CudaStream::of(frame).launch(launch_, &arguments);
    return arguments.rounded;
  }

 private:
  Launch launch_;
  int group_;
  size_t halves_;
  size_t factors_;
};

// Gives each multiprocessor one block at a time, and all of them about as many.
ProductArguments share_out(const Gpu& gpu, const Product& product, int group) {
  const int64_t groups = ceil_div(product.input.tokens, group);
  const int64_t work = product.stack.tile_count * groups;
  const int64_t blocks = round_up(ceil_div(work, kProductWarps), gpu.multiprocessors());
  const int64_t tiles = round_up(ceil_div(work, blocks), product.tile_step());

  ProductArguments arguments = {};
  arguments.stack = product.stack;
  arguments.token_groups = divisor_of(groups);
  arguments.block_tiles = divisor_of(tiles);
  arguments.splits =
      divisor_of(std::min<int64_t>(kProductWarps / tiles, product.input.padded_depth / kTileDepth));
  arguments.width_bits =
      static_cast<int>(std::bit_width<uint64_t>(tiles / product.tile_step() * kTileRows - 1));
  return arguments;
}

// Divides at most `room` bytes among the warps' rings. Returns the fewest stages that a matrix gets.
int plan_rings(const Product& product, RingSize wanted, int64_t room, ProductArguments& arguments) {
  constexpr int kWordBytes = sizeof(uint32_t);
  const auto most_words = static_cast<int>(std::max<int64_t>(room, 0) / kProductWarps / kWordBytes);
  const int stage_words = wanted.stage_bytes / kWordBytes;
  int fewest = kMostStages;
  arguments.ring_words = 0;
  for (size_t index = 0; index < product.weights.size(); ++index) {
    const int tile_words = product.stack.matrices[index].tile_words;
    Ring& ring = arguments.rings[index];
    ring.stage_words = std::max(1, std::min(stage_words, most_words / 2) / tile_words) * tile_words;
    ring.stages = std::min({std::max(2, wanted.stages * stage_words / ring.stage_words), kMostStages,
                            most_words / ring.stage_words});
    arguments.ring_words = std::max(arguments.ring_words, ring.stages * ring.stage_words);
    fewest = std::min(fewest, ring.stages);
  }
  return fewest;
}

// False if they do not fit in shared memory. One token's take under half of it if they can, so that a block
// of the next kernel fits too.
bool add_rings(const Gpu& gpu, const Product& product, int width, ProductArguments& arguments,
               Launch& launch) {
  const auto whole = static_cast<int64_t>(gpu.shared_bytes());
  const auto plan_within = [&](int64_t bytes) {
    return plan_rings(product, width == 1 ? kRingForOneToken : kRingForSeveral,
                      bytes - static_cast<int64_t>(launch.shared_bytes), arguments);
  };
  const bool leaves_half = width == 1 && plan_within(whole / 2 - kPairMargin) >= 2;
  if (!leaves_half && plan_within(whole - kFixedSharedBytes) == 0) return false;
  launch.shared_bytes += sizeof(uint32_t) * kProductWarps * arguments.ring_words;
  allow_shared_bytes(launch, whole - kFixedSharedBytes);
  if (width == 1) make_room_for_a_neighbour(launch);
  if (leaves_half && static_cast<int>(launch.blocks) <= gpu.multiprocessors()) {
    launch.blocks = gpu.multiprocessors();
    launch.solitary_bytes = whole / 2;
  }
  return true;
}

// `width` is the most tokens that the kernel takes at a time. Empty if its shared memory does not fit.
Kernel multiply_directly(const Target& target, const Product& product, int width) {
  const InputRows& input = product.input;
  const int group = width == kFewTokens ? input.tokens : width;
  ProductArguments planned = share_out(target.gpu, product, group);
  Launch launch = overlapping_launch(
      target.gpu, text("multiply_tiles_{}", width),
      ceil_div(product.stack.tile_count, planned.block_tiles.value) * planned.token_groups.value,
      kProductThreads);

  launch.shared_bytes = sizeof(float) * kProductWarps * group * kTileRows;
  if (width == 1) launch.shared_bytes += sizeof(uint16_t) * input.padded_depth;
  if (is_for_hopper(launch) && !add_rings(target.gpu, product, width, planned, launch)) return {};

  size_t scratch_bytes = 0;
  std::optional<Rounding> rounding;
  if (width > 1) rounding.emplace(target.gpu, input, group, scratch_bytes);
  const auto run = [=](const Frame& frame) {
    ProductArguments arguments = planned;
    arguments.input = product.input_in(frame);
    arguments.ending = product.ending_in(frame);
    arguments.is_early = launch.solitary_bytes != 0 && CudaStream::of(frame).admits_early();
    if (rounding) arguments.rounded = rounding->run(frame, arguments.input);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "multiply_tiles", .run = run, .scratch_bytes = scratch_bytes};
}

struct Slab {
  SlabArguments arguments = {};
  Launch expand = {};
  std::shared_ptr<const Gemm> gemm = nullptr;
  Launch finish = {};
};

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
  const int64_t size = tile_count * kTileRows * std::max(input.padded_depth, input.tokens);
  const int64_t tiles = round_up(ceil_div(tile_count, ceil_div(size, kMostSlabWeights)), 2);
  if (tiles * kTileRows * std::max(input.padded_depth, input.tokens) > kMaxElements) return {};

  std::vector<Slab> slabs;
  size_t workspace_bytes = 0;
  for (int64_t first = 0; first < tile_count; first += tiles) {
    slabs.push_back(plan_slab(target, product, static_cast<int>(first),
                              static_cast<int>(std::min(tiles, tile_count - first))));
    if (!slabs.back().gemm) return {};
    workspace_bytes = std::max(workspace_bytes, slabs.back().gemm->scratch_bytes());
  }
  size_t scratch_bytes = 0;
  const Rounding rounding(target.gpu, input, 1, scratch_bytes);
  const size_t weights = reserve(scratch_bytes, sizeof(uint16_t) * tiles * kTileRows * input.padded_depth);
  const size_t sums = reserve(scratch_bytes, sizeof(float) * tiles * kTileRows * input.tokens);
  const size_t workspace = reserve(scratch_bytes, workspace_bytes);

  const auto run = [=](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    const RoundedRows rounded = rounding.run(frame, product.input_in(frame));
    for (const Slab& slab : slabs) {
      SlabArguments arguments = slab.arguments;
      arguments.weights = reinterpret_cast<uint16_t*>(frame.scratch + weights);
      arguments.sums = reinterpret_cast<float*>(frame.scratch + sums);
      arguments.token_factors = rounded.factors;
      arguments.ending = product.ending_in(frame);
      stream.launch(slab.expand, &arguments);
      slab.gemm->run(stream,
                     {rounded.halves, arguments.weights, frame.scratch + sums, frame.scratch + workspace});
      stream.launch(slab.finish, &arguments);
    }
  };
  return {.name = "multiply_slabs", .run = run, .scratch_bytes = scratch_bytes};
}

Kernel multiply(const Target& target, const Product& product, unsigned captured) {
  const InputRows& input = product.input;
  Kernel kernel;
  // One token is quicker to round in every block than in a kernel of its own.
  if (input.tokens == 1 && input.type == Type::kFloat32 && input.depth % kVectorWidth == 0 &&
      input.depth <= kLongestShortToken) {
    kernel = multiply_directly(target, product, 1);
  }
  if (!kernel && input.tokens <= kMostDirectTokens) {
    kernel = multiply_directly(target, product, input.tokens <= kFewTokens ? kFewTokens : kManyTokens);
  }
  if (!kernel) kernel = multiply_by_slabs(target, product);
  kernel.captured = captured;
  return kernel;
}

// Otherwise the operator is expanded into float32 products.
bool may_round(const Target& target) {
  return !target.is_exact && target.gpu.find("expand_slab_f16") != nullptr;
}

}  // namespace

Kernel bind_block_linear(const Target& target, const Binding& binding) {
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
    product.add(pack_blocks(target, binding, input, op.encodings[index]), op.scales[index]);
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
