#include "backends/cuda/batch_product.h"

#include "graph/operators/language.h"
#include "kernels/cuda/batch_arguments.h"

namespace doppio::cuda {
namespace {

constexpr int kGroupSizes[] = {64, 128};
constexpr int kMostDepthSplits = 8;

// Without warpgroups' instructions, cuBLASLt's float16 products of more tokens are faster.
constexpr int kMostTokensForWarps = 128;

// Before sm_90 the threads copy, and wait for at most so many stages.
constexpr int kMostCopiedStages = 4;

// How the work is cut.
struct Cut {
  int group;  // Tokens in a block.
  int bands;  // In a block.
  int splits;
};

// A multiprocessor's rates, in cycles.
struct Rates {
  double product;       // For a band, a depth tile and a token in float16.
  double memory_bytes;  // Each cycle, while all of them read.
};

constexpr Rates kWarpgroupRates = {4, 12.7};
constexpr Rates kWarpRates = {16, 5};

class BatchPlanner {
 public:
  BatchPlanner(const Target& target, const Product& product)
      : gpu_(target.gpu),
        product_(product),
        has_warpgroups_(gpu_.find("paged_prompts_f16_128") != nullptr),
        is_float8_(target.allows_float8) {
    planned_.stack = product.stack;
    planned_.tokens = product.input.tokens;
    for (const PackedMatrix& matrix : std::span(product.stack.matrices, product.weights.size())) {
      planned_.bands += static_cast<int>(ceil_div(matrix.rows, kBandRows));
      planned_.slot_bytes =
          std::max(planned_.slot_bytes, matrix.planes * matrix.tile_words * int{sizeof(uint32_t)});
      planned_.is_ragged |= matrix.rows % kVectorWidth != 0;
      is_float8_ &=
          matrix.format.code == (8 | TileFormat::kFloatCodes) && matrix.block_size % kTileDepth == 0;
    }
  }

  bool is_worthwhile() const {
    return has_warpgroups_ || is_float8_ || planned_.tokens <= kMostTokensForWarps;
  }

  struct Plan {
    BatchArguments arguments;
    Launch launch;
  };

  std::optional<Plan> choose() const {
    std::optional<Plan> best;
    double least = INFINITY;
    for (const int group : kGroupSizes) {
      Launch kernel = {gpu_.find(text("multiply_batch_{}_{}", is_float8_ ? "f8" : "f16", group))};
      if (kernel.function == nullptr) return std::nullopt;
      kernel = overlapping(kernel);
      const bool has_clusters = is_for_hopper(kernel);
      allow_shared_bytes(kernel, room());
      const int most_splits = has_clusters ? std::min(kMostDepthSplits, depth_tiles()) : 1;
      for (int bands = product_.tile_step(); bands <= kProductWarps / kWarpsInGroup;
           bands += product_.tile_step()) {
        for (int splits = 1; splits <= most_splits; ++splits) {
          const Cut cut = {group, bands, splits};
          const std::optional<Plan> plan =
              lay_out(kernel, cut, has_clusters ? kMostBatchStages : kMostCopiedStages);
          const double cycles = plan ? estimate(*plan, cut) : INFINITY;
          if (cycles >= least) continue;
          best = plan;
          least = cycles;
        }
      }
    }
    return best;
  }

 private:
  int depth_tiles() const { return product_.input.padded_depth / kTileDepth; }

  // The kernel's own variables come first, and are padded to the stages' alignment.
  int64_t room() const { return static_cast<int64_t>(gpu_.shared_bytes()) - kStageAlignment; }

  // Nothing if it does not fit.
  std::optional<Plan> lay_out(Launch launch, Cut cut, int most_stages) const {
    BatchArguments arguments = planned_;
    const int warps = cut.bands * kWarpsInGroup;
    arguments.rounded = {nullptr, nullptr, cut.group, is_float8_};
    arguments.token_groups = divisor_of(ceil_div(arguments.tokens, cut.group));
    arguments.splits = divisor_of(cut.splits);
    arguments.stage_bytes = static_cast<int>(
        round_up(arguments.rounded.tile_bytes() + warps * arguments.slot_bytes, kStageAlignment));
    arguments.stages = static_cast<int>(std::min<int64_t>(room() / arguments.stage_bytes, most_stages));
    const int64_t sums_bytes = int64_t{sizeof(float)} * cut.group * (cut.bands * kBandRows + kSumsPadding);
    if (arguments.stages < 2 || sums_bytes > room()) return std::nullopt;

    launch.blocks = static_cast<unsigned>(ceil_div(arguments.bands, cut.bands) *
                                          arguments.token_groups.value * cut.splits);
    launch.threads = warps * kWarpSize;
    launch.cluster = cut.splits;
    // Two blocks on one multiprocessor might leave another idle.
    launch.shared_bytes = std::max(
        {int64_t{arguments.stages} * arguments.stage_bytes, sums_bytes, room() / 2 + kStageAlignment});
    return Plan{arguments, launch};
  }

  int64_t blocks_at_once(const Launch& launch) const {
    if (launch.cluster == 1) return gpu_.multiprocessors();
    return int64_t{launch.cluster} *
           gpu_.clusters_at_once(launch.cluster, [&] { return launch.clusters_at_once(); });
  }

  double estimate(const Plan& plan, Cut cut) const {
    // These were fitted to the times of 20 shapes on an H200, each cut in every way.
    constexpr double kDecodingCycles = 350;
    constexpr double kLatencyCycles = 520;
    constexpr double kCacheBytes = 33;
    constexpr double kStartCycles = 7900;
    constexpr double kMeetingCycles = 1650;
    constexpr double kSumsInCycle = 2.7;
    const Rates rates = has_warpgroups_ ? kWarpgroupRates : kWarpRates;
    const int64_t at_once = blocks_at_once(plan.launch);
    if (at_once == 0) return INFINITY;

    const double product = rates.product * cut.group / (is_float8_ ? 2 : 1);
    const double busy_share =
        static_cast<double>(std::min<int64_t>(plan.launch.blocks, at_once)) / gpu_.multiprocessors();
    const double weight_bytes = cut.bands * kWarpsInGroup * planned_.slot_bytes;
    const double tile =
        std::max({cut.bands * std::max(product, kDecodingCycles), product + kLatencyCycles,
                  plan.arguments.stage_bytes / kCacheBytes,
                  weight_bytes * busy_share / plan.arguments.token_groups.value / rates.memory_bytes});
    const double ending =
        cut.bands * kBandRows * cut.group / kSumsInCycle + (cut.splits > 1 ? kMeetingCycles : 0);
    return static_cast<double>(ceil_div(plan.launch.blocks, at_once)) *
           (kStartCycles + tile * static_cast<double>(ceil_div(depth_tiles(), cut.splits)) + ending);
  }

  const Gpu& gpu_;
  const Product& product_;
  bool has_warpgroups_;
  bool is_float8_;
  BatchArguments planned_ = {};
};

}  // namespace

bool has_float8_products(const Gpu& gpu) { return gpu.find("multiply_batch_f8_128") != nullptr; }

bool has_float8_weights(const Node& node) {
  const auto is_float8 = [](Encoding encoding) {
    const EncodingInfo& info = info_of(encoding);
    return info.float_type == DType::kFloat8E4m3fn && (info.is_float() || info.block_size % kTileDepth == 0);
  };
  return node.is("doppio.BlockLinear") &&
         std::ranges::all_of(BlockLinear::read(node.attributes).encodings, is_float8);
}

Kernel multiply_batch(const Target& target, const Product& product) {
  const BatchPlanner planner(target, product);
  const auto plan = planner.is_worthwhile() ? planner.choose() : std::nullopt;
  if (!plan) return {};

  const InputRows& input = product.input;
  const Launch round =
      overlapping_launch(target.gpu, product.has_usual_tokens() ? "round_usual_batch" : "round_batch",
                         input.tokens, kProductThreads);
  ScratchLayout scratch;
  const auto lines =
      scratch.reserve<uint8_t>(int64_t{plan->arguments.token_groups.value} *
                               (input.padded_depth / kTileDepth) * plan->arguments.rounded.tile_bytes());
  const auto factors = scratch.reserve<float>(input.tokens);
  const auto run = [=, plan = *plan](const Frame& frame) {
    BatchArguments arguments = plan.arguments;
    arguments.rounded.lines = lines.in(frame);
    arguments.rounded.factors = factors.in(frame);
    arguments.ending = product.ending_in(frame);
    const RoundBatchArguments rounding = {product.input_in(frame), arguments.rounded};
    CudaStream::of(frame).launch(round, &rounding);
    CudaStream::of(frame).launch(plan.launch, &arguments);
  };
  return {.name = plan->arguments.rounded.is_float8 ? "multiply_batch_fp8" : "multiply_batch",
          .run = run,
          .scratch_bytes = scratch.bytes()};
}

}  // namespace doppio::cuda
