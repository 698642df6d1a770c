#include "generate/placer.h"

#include <numeric>

#include "core/memory.h"

namespace doppio::generate {
namespace {

// Of a GPU's free memory, for the code and the recordings that its libraries load later.
constexpr uint64_t kLibraryBytes = 256 * kMebibyte;

// A default context of this length is worth moving weights to the host.
constexpr int64_t kUsefulContext = 4096;

// When weights do not fit, the cache may still have one part in so many of the GPUs.
constexpr uint64_t kPartsForCache = 16;

constexpr int64_t kFewestStepTokens = 128;

// Bytes that the bus moves while a core multiplies one token by a weight of one byte: about 25 GB/s against
// 50 billion products a second.
constexpr double kStreamedBytesPerProduct = 0.5;

// Below this, the CPU waits for memory, and so takes no longer than the bus would.
constexpr int64_t kFewestStreamedRows = 32;

std::vector<uint64_t> find_rooms(const Backends& backends, const CacheOptions& options) {
  const size_t count = backends.device_count();
  const std::vector<uint64_t>& given = options.gpu_memory;
  if (given.size() > 1 && given.size() != count)
    reject("there are {} sizes of GPU memory for {} GPU{}", given.size(), count, count == 1 ? "" : "s");

  // A GPU that is named several times is divided.
  std::map<const Device*, std::pair<uint64_t, uint64_t>> left;
  for (size_t index = 0; index < count; ++index) ++left[backends.at(index).device()].second;
  for (auto& [device, rest] : left) {
    const uint64_t free = device->free_bytes();
    rest.first = free - std::min(kLibraryBytes, free / 8);
  }
  std::vector<uint64_t> rooms;
  for (size_t index = 0; index < count; ++index) {
    auto& [bytes, parts] = left[backends.at(index).device()];
    bytes -=
        rooms.emplace_back(given.empty() ? bytes / parts-- : std::min(bytes, given[index % given.size()]));
  }
  return rooms;
}

// Moves holdings to the host until the rest fit.
class Divider {
 public:
  Divider(const Survey& survey, std::span<const uint64_t> rooms)
      : survey_(survey), rooms_(rooms), devices_(survey.holdings.size()) {
    std::map<std::pair<int, std::string>, int64_t> numbers;
    for (const Holding& holding : survey.holdings) {
      const auto [known, is_new] = numbers.try_emplace({holding.kind, holding.group}, groups_[holding.kind]);
      groups_[holding.kind] += is_new ? 1 : 0;
      numbers_.push_back(known->second);
    }
  }

  bool divide(int64_t cpu_layers) {
    const Holding::Kind layered = groups_[Holding::kExperts] > 0 ? Holding::kExperts : Holding::kFeedForward;
    moved_[layered] = std::min(cpu_layers, groups_[layered]);
    for (int kind = 0; kind < Holding::kKindCount; ++kind) {
      for (; moved_[kind] < groups_[kind]; ++moved_[kind]) {
        if (assign(true) || assign(false)) return true;
      }
    }
    return assign(false);
  }

  int device_of(size_t holding) const { return devices_[holding]; }
  uint64_t working_bytes() const { return working_bytes_; }

  std::string describe_moved() const {
    constexpr const char* kNames[] = {"embedding tables", "layers of experts", "feed-forward networks",
                                      "other products", "layers' caches"};
    std::string list;
    for (int kind = 0; kind < Holding::kKindCount; ++kind) {
      if (moved_[kind] > 0)
        list += text("{}{} of {} {}", list.empty() ? "" : ", ", moved_[kind], groups_[kind], kNames[kind]);
    }
    return list;
  }

 private:
  // They are spread evenly, so that streaming one overlaps the work on those before it.
  bool is_moved(size_t holding) const {
    const Holding::Kind kind = survey_.holdings[holding].kind;
    return (numbers_[holding] + 1) * moved_[kind] / groups_[kind] >
           numbers_[holding] * moved_[kind] / groups_[kind];
  }

  // Each GPU takes a run of layers: its share by its room, or else all that it can.
  bool assign(bool is_even) {
    uint64_t resident = 0;
    uint64_t streamed = 0;
    for (size_t index = 0; index < devices_.size(); ++index) {
      const Holding& holding = survey_.holdings[index];
      devices_[index] = is_moved(index) ? Place::kHost : 0;
      resident += is_moved(index) ? 0 : holding.device_bytes;
      streamed += is_moved(index) && holding.can_stream ? holding.device_bytes : 0;
    }
    working_bytes_ = streamed > 0 ? survey_.streaming_bytes +
                                        std::min<uint64_t>(streamed + streamed / 8, Transfer::kRingBytes)
                                  : survey_.working_bytes;
    const uint64_t fixed = working_bytes_ + survey_.small_bytes;
    if (fixed > std::ranges::min(rooms_)) return false;

    const double spare =
        std::accumulate(rooms_.begin(), rooms_.end(), 1.0) - static_cast<double>(fixed * rooms_.size());
    const double fullness = is_even ? static_cast<double>(resident) / spare : 1;
    size_t device = 0;
    uint64_t used = 0;
    for (size_t index = 0; index < devices_.size(); ++index) {
      if (devices_[index] == Place::kHost) continue;
      const uint64_t bytes = survey_.holdings[index].device_bytes;
      const auto is_full = [&] {
        const uint64_t room = rooms_[device] - fixed;
        return used + bytes > room || (device + 1 < rooms_.size() &&
                                       static_cast<double>(used) >= fullness * static_cast<double>(room));
      };
      for (; is_full(); used = 0) {
        if (++device == rooms_.size()) return false;
      }
      used += bytes;
      devices_[index] = static_cast<int>(device);
    }
    return true;
  }

  const Survey& survey_;
  std::span<const uint64_t> rooms_;
  std::array<int64_t, Holding::kKindCount> groups_ = {};
  std::array<int64_t, Holding::kKindCount> moved_ = {};
  std::vector<int64_t> numbers_;  // Of each holding's group, within its kind.
  std::vector<int> devices_;
  uint64_t working_bytes_ = 0;
};

}  // namespace

std::string describe(const MemoryUse& memory) {
  return text("{} has {} MiB of weights and {} MiB of cache", memory.device, mebibytes(memory.weight_bytes),
              mebibytes(memory.cache_bytes));
}

Placer::Placer(const Backends& backends, const models::Dimensions& dimensions, CacheOptions options,
               int threads)
    : backends_(backends),
      dimensions_(dimensions),
      options_(std::move(options)),
      threads_(threads),
      rooms_(find_rooms(backends, options_)) {
  rooms_[0] -= std::min(rooms_[0], options_.reserved_bytes);
  rooms_[0] -= std::min(rooms_[0] / 3, 2 * dimensions.encoder_bytes);
}

Budget Placer::make_budget(const models::BuiltDecoder& smallest, StepLimits& limits) const {
  const auto look = [&] {
    return Survey::of(*smallest.graph, backends_.at(0), limits, dimensions_.vocabulary);
  };
  Survey survey = look();
  while (survey.streaming_bytes > std::ranges::min(rooms_) / 2 && limits.tokens > kFewestStepTokens) {
    limits.tokens /= 2;
    survey = look();
  }

  const Demand demand = {survey.weight_bytes(), survey.working_bytes * rooms_.size()};
  const uint64_t room = std::accumulate(rooms_.begin(), rooms_.end(), uint64_t{0});
  const uint64_t share = share_of(room, options_);
  const uint64_t left = share - std::min(share, demand.weights + demand.working);
  const int64_t context =
      options_.context != 0 ? options_.context : std::min(dimensions_.usual_context, kUsefulContext);
  const uint64_t useful = least_cache_bytes(smallest.states, context, limits);
  const uint64_t most_cache = std::max(useful, left >= useful ? left - left / 10 : share / kPartsForCache);
  std::string names;
  for (size_t device = 0; device < rooms_.size(); ++device)
    names += (device > 0 ? " and " : "") + backends_.at(device).name();
  return generate::make_budget(
      dimensions_, smallest.states, options_, limits, demand,
      {room + options_.reserved_bytes + available_memory(), text("this machine with {}", names), most_cache,
       backends_.at(0).device()->largest_allocation()});
}

Division Placer::divide(const Graph& graph, const StepLimits& limits) const {
  const Survey survey = Survey::of(graph, backends_.at(0), limits, dimensions_.vocabulary);
  Divider divider(survey, rooms_);
  if (!divider.divide(options_.cpu_layers)) {
    const auto smallest = std::ranges::min_element(rooms_);
    fail(Fault::kLimit, "it needs {} MiB of each GPU even with its weights on the host, but {} has {} for it",
         mebibytes(divider.working_bytes() + survey.small_bytes),
         backends_.at(smallest - rooms_.begin()).name(), *smallest / kMebibyte);
  }

  Division division;
  for (size_t device = 0; device < rooms_.size(); ++device)
    division.memories.push_back(
        {backends_.at(device).name(), survey.small_bytes, 0, divider.working_bytes()});
  MemoryUse host = {"cpu"};
  uint64_t mapped_bytes = 0;
  const double bytes_per_weight =
      static_cast<double>(dimensions_.weight_bytes) / static_cast<double>(dimensions_.parameter_count);
  for (size_t index = 0; index < survey.holdings.size(); ++index) {
    const Holding& holding = survey.holdings[index];
    Place place = {divider.device_of(index)};
    MemoryUse& memory = place.is_on_host() ? host : division.memories[place.device];
    (holding.kind == Holding::kState ? memory.cache_bytes : memory.weight_bytes) +=
        place.is_on_host() ? holding.stored_bytes : holding.device_bytes;
    if (place.is_on_host() && holding.can_stream) {
      const double rows = threads_ * bytes_per_weight / kStreamedBytesPerProduct / holding.used_share;
      place.streamed_rows = std::max(static_cast<int64_t>(rows), kFewestStreamedRows);
    }
    if (place.is_on_host() && holding.kind != Holding::kState)
      (holding.kind == Holding::kExperts ? division.host_experts : division.host_weights) +=
          holding.used_share * static_cast<double>(holding.stored_bytes);
    if (place.is_on_host() && holding.kind == Holding::kTable) mapped_bytes += holding.stored_bytes;
    division.placement.set(*holding.held, place);
  }

  for (const MemoryUse& memory : division.memories)
    division.description += (division.description.empty() ? "" : "; ") + describe(memory);
  if (host.weight_bytes + host.cache_bytes == 0) return division;
  division.memories.push_back(host);
  division.description += text("; {} ({})", describe(host), divider.describe_moved());
  if (const uint64_t free = available_memory(); host.weight_bytes + host.cache_bytes - mapped_bytes > free)
    fail(Fault::kLimit, "the host has only {} MiB free for its part: {}", free / kMebibyte,
         division.description);
  return division;
}

}  // namespace doppio::generate
