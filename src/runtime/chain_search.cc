// Which steps to chain: an estimate of what each run of them gains, and the best way to cut the plan into
// runs.
#include <cmath>
#include <numeric>

#include "graph/operators/fused.h"
#include "runtime/chain.h"

namespace doppio {
namespace {

constexpr size_t kMostLinks = 16;

// The share of the cache for a chain's bands and weights. What it reads and writes passes through the rest.
constexpr double kCacheShare = 0.5;

constexpr double kCyclesForNearByte = 1.0 / 32;
constexpr double kCyclesForCall = 1000;

// A product's last tile of rows is partly empty.
constexpr double kIdleRows = 4;

// Threads cannot take over each other's shares, and the others wait for the slowest.
constexpr double kUnevenShare = 0.02;

// How much of a tensor comes from outside the cache when a later step reads it.
double far_bytes(const Operand& operand, const Core& core, int threads) {
  const auto bytes = static_cast<double>(operand.byte_count());
  return bytes * std::clamp(2 * bytes / threads / static_cast<double>(core.cache_bytes) - 0.5, 0.0, 1.0);
}

// The products that can round their output are those that keep their weights in bfloat16.
double weight_bytes(const Step& step) {
  if (!contains(step.kernel.captured, fused::kWeight)) return 0;
  return static_cast<double>(step.types[fused::kWeight].byte_count()) /
         (step.kernel.can_round_output ? 2 : 1);
}

double cycles_of(const Chain::Link& link, const Core& core) {
  const Step& step = *link.step;
  const double products = contains(step.kernel.captured, fused::kWeight)
                              ? static_cast<double>(step.types[fused::kWeight].size() * link.rule->rows)
                              : 0;
  return products / core.products_per_cycle +
         static_cast<double>(step.types[step.input_count].byte_count()) * kCyclesForNearByte;
}

// Passes the windows' lines on to the other links. Returns whether they all agree.
bool settle_lines(Chain& chain) {
  chain.images = 0;
  bool has_window = false;
  for (Chain::Link& link : chain.links) {
    const BandRule& rule = *link.rule;
    if (rule.images != 0 && chain.images != 0 && rule.images != chain.images) return false;
    chain.images = std::max(chain.images, rule.images);
    link.lines = rule.window ? rule.window->output[0] : 0;
    has_window |= rule.window.has_value();
  }
  chain.images = std::max<int64_t>(chain.images, 1);
  if (!has_window) chain.links[0].lines = chain.links[0].rule->rows / chain.images;

  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const Chain::Result& result : chain.results) {
      int64_t& written = chain.links[result.link].lines;
      for (const auto& [index, operand] : result.readers) {
        Chain::Link& reader = chain.links[index];
        const int64_t read = reader.lines_of(operand);
        if (reader.rule->roles[operand] != BandRule::kByLines ||
            (read != written && read != 0 && written != 0))
          return false;
        has_changed |= read != written;
        written = std::max(written, read);
        if (read == 0) reader.lines = written;
      }
    }
  }
  return std::ranges::all_of(chain.links, [&](const Chain::Link& link) {
    return link.lines > 0 && link.rule->rows % (chain.images * link.lines) == 0;
  });
}

// The cycles that each link would otherwise wait for memory.
std::vector<double> saved_cycles(const Chain& chain, const Core& core, int threads) {
  std::vector<double> saved;
  std::vector<const Schedule::Buffer*> seen;
  for (const Chain::Link& link : chain.links) {
    double bytes = 0;
    for (size_t index = 0; index < link.step->types.size(); ++index) {
      if (link.rule->roles[index] != BandRule::kByLines) continue;
      const Schedule::Buffer* buffer = link.buffers[index];
      const bool is_kept = index < link.step->input_count ? std::ranges::count(seen, buffer) > 0
                                                          : !chain.result_in(buffer)->leaves;
      if (is_kept) bytes += far_bytes(link.step->types[index], core, threads);
      seen.push_back(buffer);
    }
    // Arithmetic hides some of the wait.
    const double wait = bytes * core.cycles_for_far_byte;
    saved.push_back(wait * wait / (wait + cycles_of(link, core)));
  }
  return saved;
}

// Chooses the shares and the bands, and returns the cycles that the chain saves.
double size_bands(Chain& chain, const Core& core, int threads) {
  chain.shares = chain.images >= 4 * threads ? 1 : threads / std::gcd<int64_t>(chain.images, threads);
  std::vector<double> overlaps(
      chain.links.size());  // The lines of each link that neighbouring shares both need.
  double room = kCacheShare * static_cast<double>(core.cache_bytes);
  double share_bytes = 0;
  for (auto result = chain.results.rbegin(); result != chain.results.rend(); ++result) {
    const Chain::Link& link = chain.links[result->link];
    double& overlap = overlaps[result->link];
    for (const auto& [index, operand] : result->readers) {
      const BandRule& rule = *chain.links[index].rule;
      overlap = std::max(overlap, (overlaps[index] - 1) * static_cast<double>(rule.stride_over(operand)) +
                                      static_cast<double>(rule.reach_over(operand)));
    }
    const double bytes = static_cast<double>(link.step->types[result->operand].byte_count()) /
                         static_cast<double>(chain.images);
    share_bytes += bytes / static_cast<double>(chain.shares);
    room -= bytes * overlap / static_cast<double>(link.lines);
  }
  for (const Chain::Link& link : chain.links) room -= weight_bytes(*link.step);
  if (room <= 0) return 0;
  chain.bands = static_cast<int64_t>(std::ceil(share_bytes / room));

  const std::vector<double> saved = saved_cycles(chain, core, threads);
  const auto calls = static_cast<double>(chain.images * chain.shares * chain.bands);
  double gain = 0;
  for (size_t index = 0; index < chain.links.size(); ++index) {
    const Chain::Link& link = chain.links[index];
    if (link.lines < chain.shares * chain.bands) return 0;
    const double waste =
        overlaps[index] * static_cast<double>(chain.shares - 1) / static_cast<double>(link.lines) +
        calls * kIdleRows / static_cast<double>(link.rule->rows) + (threads > 1 ? kUnevenShare : 0);
    gain += saved[index] - waste * cycles_of(link, core) -
            calls * (kCyclesForCall + weight_bytes(*link.step) * kCyclesForNearByte);
  }
  return gain;
}

void extend(Chain& chain, const Chain::Link& link) {
  const size_t index = chain.links.size();
  chain.links.push_back(link);
  for (size_t operand = 0; operand < link.step->types.size(); ++operand) {
    Schedule::Buffer* buffer = link.buffers[operand];
    if (operand >= link.step->input_count) {
      chain.results.push_back({index, operand, buffer, true});
    } else if (const Chain::Result* result = chain.result_in(buffer)) {
      chain.results[result - chain.results.data()].readers.push_back({index, operand});
    }
  }
  for (Chain::Result& result : chain.results) {
    result.leaves = result.buffer->address.region != Address::kHostArena ||
                    result.buffer->last_step > chain.first_step + index;
  }
}

}  // namespace

const Chain::Result* Chain::result_in(const Schedule::Buffer* buffer) const {
  const auto match = std::ranges::find(results, buffer, &Result::buffer);
  return match != results.end() ? &*match : nullptr;
}

std::vector<Chain> find_chains(std::span<const Step> steps, std::span<const std::optional<BandRule>> rules,
                               std::span<const std::vector<Schedule::Buffer*>> buffers, const Core& core,
                               int threads) {
  // For each step, the most that can be gained from it on, and the chain that it then starts.
  std::vector<double> gains(steps.size() + 1);
  std::vector<Chain> best(steps.size());
  for (size_t first = steps.size(); first-- > 0;) {
    gains[first] = gains[first + 1];
    Chain chain = {first};
    bool has_far = false;
    for (size_t last = first; last < std::min(first + kMostLinks, steps.size()) && rules[last]; ++last) {
      const Step& step = steps[last];
      extend(chain, {&step, &*rules[last], buffers[last]});
      if (has_far && settle_lines(chain)) {
        const double gain = size_bands(chain, core, threads);
        if (gain > 0 && gain + gains[last + 1] > gains[first]) {
          gains[first] = gain + gains[last + 1];
          best[first] = chain;
        }
      }
      has_far |= far_bytes(step.types[step.input_count], core, threads) > 0;
      if (!has_far && last > first) break;
    }
  }

  std::vector<Chain> chains;
  for (size_t first = 0; first < steps.size();) {
    const size_t length = best[first].links.size();
    if (length > 0) chains.push_back(std::move(best[first]));
    first += std::max<size_t>(length, 1);
  }
  return chains;
}

}  // namespace doppio
