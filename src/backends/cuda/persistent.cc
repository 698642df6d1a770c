#include "backends/cuda/persistent.h"

#include "backends/cuda/layout.h"
#include "backends/cuda/phase_list.h"

namespace doppio::cuda {
namespace {

// Its PTX would run on later GPUs too, some of which have little shared memory.
constexpr int kTunedCapability = 90;

// Separate kernels overlap with their neighbours, and this one does not.
constexpr size_t kFewestPhases = 10;

// What a block leaves of its shared memory for the kernel's own variables.
constexpr size_t kVariableBytes = 5120;

// These are for one block, and were tuned on an H100 and an H200. Faster reading delays the mailboxes by more
// than it gains. Where phases have few weights, it is only the mailboxes that count, and nothing is fetched
// beyond the ring.
constexpr int kFlightBytes = 36 << 10;
constexpr double kMostBytesInNanosecond = 19.5;
constexpr double kAheadShareOfBandwidth = 0.75;
constexpr double kAheadShareOfCache = 0.4;
constexpr int64_t kLeastBytesToFetchAhead = 96 << 10;

int tile_bytes(const PackedMatrix& matrix) {
  return int{sizeof(uint32_t)} * matrix.tile_words * matrix.planes;
}

// A block for each key head, or for each eight heads that share one.
int results_of(const PhaseLaunch& launch) {
  return static_cast<int>(launch.launch.blocks) / std::get<PagedArguments>(launch.arguments).splits;
}

bool suits(const PagedArguments& attention, int room) {
  return !attention.is_latent && attention.sequence_count == 1 && attention.pairs % kVectorWidth == 0 &&
         (attention.depth == 64 || attention.depth == 128) &&
         decode_shared_bytes(attention.group, attention.depth, kWorkerWarps) <= room;
}

bool suits(const Stack& stack, int room) {
  const bool is_integer = stack.matrices[0].format.is_integer();
  // Pieces that are multiplied at once must fit wherever in the ring the first is.
  const int pieces = is_integer ? kMostPiecesAtOnce + 1 : 1;
  // Looking codes up in a grid takes longer than reading them, which leaves no waits to fill.
  const auto is_suitable = [&](const PackedMatrix& matrix) {
    return matrix.rows == 0 ||
           (!matrix.format.has(TileFormat::kGrid) && matrix.format.is_integer() == is_integer &&
            pieces * kPieceTiles * tile_bytes(matrix) <= room);
  };
  return std::ranges::all_of(stack.matrices, is_suitable) &&
         product_shared_bytes(stack.matrices[0].depth_tiles, 2 * kMostBlockUnits) <= room;
}

}  // namespace

PersistentKernel::PersistentKernel(const Gpu& gpu)
    : gpu_(gpu),
      launch_{.function = gpu.capability() == kTunedCapability ? gpu.find("run_phases") : nullptr,
              .blocks = static_cast<unsigned>(gpu.multiprocessors()),
              .threads = kPersistentThreads,
              .shared_bytes = gpu.shared_bytes() - kVariableBytes,
              .is_cooperative = true} {
  if (launch_.function != nullptr) allow_shared_bytes(launch_, launch_.shared_bytes);
}

// The ring has at least half of the shared memory.
bool PersistentKernel::takes(const PhaseLaunch& launch) const {
  // Attention may overlap only if its positions and tables come from the host.
  if (launch_.function == nullptr || !launch.launch.overlaps) return false;
  const auto half = static_cast<int>(launch_.shared_bytes / 2);
  if (const auto* product = std::get_if<ProductArguments>(&launch.arguments))
    return suits(product->stack, half);
  return suits(std::get<PagedArguments>(launch.arguments), half) && results_of(launch) <= blocks();
}

bool PersistentKernel::gains_on(std::span<const PhaseLaunch> launches) {
  return launches.size() >= kFewestPhases;
}

int PersistentKernel::work_bytes(const Phase& phase) const {
  if (phase.attention_blocks != 0)
    return decode_shared_bytes(phase.attention.group, phase.attention.depth, kWorkerWarps);
  const Stack& stack = phase.product.stack;
  const auto units = static_cast<int>(ceil_div(phase.product.units, blocks()));
  return product_shared_bytes(stack.matrices[0].depth_tiles, stack.is_gated ? 2 * units : units);
}

std::vector<Phase> PersistentKernel::phases_of(std::span<const PhaseLaunch> launches) const {
  std::vector<Phase> phases;
  for (const PhaseLaunch& launch : launches) {
    if (const auto* product = std::get_if<ProductArguments>(&launch.arguments)) {
      const int units = units_of(product->stack);
      const int most = kMostBlockUnits * blocks();
      for (int first = 0; first < units; first += most)
        phases.emplace_back().product = {product->stack, product->input, product->ending, first,
                                         std::min(units - first, most)};
      continue;
    }
    Phase& phase = phases.emplace_back();
    phase.attention = std::get<PagedArguments>(launch.arguments);
    // Its splits may be half as long as a separate kernel's.
    phase.attention.splits = std::min(2 * phase.attention.splits, blocks() / results_of(launch));
    phase.attention_blocks = results_of(launch) * phase.attention.splits;
  }
  return phases;
}

PersistentArguments PersistentKernel::arguments_for(std::span<const Phase> phases) const {
  constexpr int kRingAlignment = 128;
  int work = 0;
  int64_t weight_bytes = 0;
  for (const Phase& phase : phases) {
    work = std::max(work, work_bytes(phase));
    if (phase.attention_blocks != 0) continue;
    const Stack& stack = phase.product.stack;
    weight_bytes += int64_t{phase.product.units} * (stack.is_gated ? 2 : 1) * stack.matrices[0].depth_tiles *
                    tile_bytes(stack.matrices[0]);
  }
  const bool fetches_ahead = weight_bytes >= kLeastBytesToFetchAhead * std::ssize(phases) * blocks();
  const double pace =
      std::min(kMostBytesInNanosecond, kAheadShareOfBandwidth * gpu_.bandwidth() * 1e-9 / blocks());

  PersistentArguments arguments = {};
  arguments.arrivals = reinterpret_cast<int*>(mailboxes_.get());
  arguments.count = static_cast<int>(phases.size());
  arguments.blocks = divisor_of(blocks());
  arguments.ring_bytes = (static_cast<int>(launch_.shared_bytes) - work) / kRingAlignment * kRingAlignment;
  arguments.flight_bytes = kFlightBytes;
  arguments.ahead_bytes =
      fetches_ahead ? static_cast<int>(kAheadShareOfCache * gpu_.cache_bytes() / blocks()) : 0;
  arguments.byte_nanoseconds = static_cast<float>(1 / pace);
  return arguments;
}

void PersistentKernel::run(std::span<const PhaseLaunch> launches, CudaStream& stream) {
  constexpr uint8_t kAllBits = 0xFF;
  if (!mailboxes_) mailboxes_ = gpu_.allocate(PhaseList::kMailboxBytes);
  const std::vector<Phase> phases = phases_of(launches);
  for (auto next = phases.begin(); next != phases.end();) {
    PhaseList list(mailboxes_.get(), phases.end() - next);
    while (next != phases.end() && list.add(*next)) ++next;
    PersistentArguments arguments = arguments_for(list.phases());
    arguments.phases = static_cast<const Phase*>(stream.keep(std::as_bytes(list.phases())));
    stream.clear(mailboxes_.get(), list.mailbox_bytes(), kAllBits);
    stream.launch(launch_, &arguments);
  }
}

}  // namespace doppio::cuda
