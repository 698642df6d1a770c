#include "backends/cuda/tile_product.h"

#include <bit>

namespace doppio::cuda {
namespace {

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

}  // namespace

std::optional<DirectProduct> plan_direct(const Gpu& gpu, const Product& product, std::string_view family,
                                         int width, int group) {
  ProductArguments planned = share_out(gpu, product, group);
  Launch launch = overlapping_launch(
      gpu, text("{}_{}", family, width),
      ceil_div(product.stack.tile_count, planned.block_tiles.value) * planned.token_groups.value,
      kProductThreads);

  launch.shared_bytes = sizeof(float) * kProductWarps * group * kTileRows;
  if (width == 1) launch.shared_bytes += sizeof(uint16_t) * product.input.padded_depth;
  if (is_for_hopper(launch) && !add_rings(gpu, product, width, planned, launch)) return std::nullopt;
  return DirectProduct{planned, launch};
}

bool may_round(const Target& target) {
  return !target.is_exact && target.gpu.find("expand_slab_f16") != nullptr;
}

}  // namespace doppio::cuda
