#include "generate/budget.h"

#include "core/memory.h"
#include "generate/pages.h"

namespace doppio::generate {
namespace {

// A default context that is shorter than this is of no use.
constexpr int64_t kShortestContext = 256;

// Slots are for so many sequences in each whole context, since most are shorter. Each takes two.
constexpr int64_t kSequencesInContext = 4;

// Over all the layers.
struct StateBytes {
  int64_t page = 0;
  int64_t window_page = 0;
  int64_t slot = 0;
  int64_t window = 0;        // The longest, in tokens.
  int64_t largest_page = 1;  // In one layer.
  int64_t largest_slot = 1;

  explicit StateBytes(std::span<const nn::LayerState> states) {
    for (const nn::LayerState& state : states) {
      int64_t& bytes = state.window > 0 ? window_page : page;
      bytes = checked_add(bytes, state.page_bytes);
      slot = checked_add(slot, state.slot_bytes);
      window = std::max(window, state.window);
      largest_page = std::max(largest_page, state.page_bytes);
      largest_slot = std::max(largest_slot, state.slot_bytes);
    }
    page = std::max<int64_t>(page, 1);  // Without attention, pages still name prefixes.
  }

  // The layers with a window never need more pages than the others.
  int64_t of_pages(int64_t pages, int64_t window_pages) const {
    return checked_add(checked_multiply(pages, page),
                       checked_multiply(std::min(pages, window_pages), window_page));
  }

  int64_t pages_within(int64_t bytes, int64_t window_pages) const {
    const int64_t alike = bytes / (page + window_page);
    return alike <= window_pages ? alike : (bytes - window_pages * window_page) / page;
  }
};

}  // namespace

int64_t pages_in_window(int64_t window) { return ceil_div(window, kPageSize) + 2; }

int64_t pages_in_step(const StepLimits& limits) {
  return ceil_div(std::max(limits.tokens, limits.reads_whole_images ? kMostWholeImageTokens : 0), kPageSize);
}

uint64_t mebibytes(uint64_t bytes) { return (bytes + kMebibyte - 1) / kMebibyte; }

uint64_t share_of(uint64_t bytes, const CacheOptions& options) {
  return options.memory_share == 0 ? bytes
                                   : static_cast<uint64_t>(options.memory_share * static_cast<double>(bytes));
}

// The work is a step's activations and logits, as much again for scratch, and one product's weights in 16
// bits.
Demand demand_on_host(const models::Dimensions& dimensions, const StepLimits& limits) {
  const int64_t token = 3 * dimensions.width + dimensions.feed_forward_width + dimensions.mixer_floats +
                        (dimensions.heads + 2 * dimensions.kv_heads) * dimensions.head_depth;
  const int64_t floats = checked_add(checked_multiply(limits.tokens, token),
                                     checked_multiply(limits.rows, dimensions.vocabulary));
  return {dimensions.packed_bytes,
          static_cast<uint64_t>(checked_add(checked_multiply(floats, 2 * sizeof(float)),
                                            4 * dimensions.width * dimensions.feed_forward_width))};
}

uint64_t least_cache_bytes(std::span<const nn::LayerState> states, int64_t context,
                           const StepLimits& limits) {
  const StateBytes bytes(states);
  return checked_add(
      bytes.of_pages(ceil_div(context, kPageSize), pages_in_window(bytes.window) + pages_in_step(limits)),
      checked_multiply(2, bytes.slot));
}

Budget make_budget(const models::Dimensions& dimensions, std::span<const nn::LayerState> states,
                   const CacheOptions& options, const StepLimits& limits, const Demand& demand,
                   const Supply& supply) {
  const StateBytes bytes(states);
  const bool is_limited = options.memory_limit != 0 && options.memory_limit < supply.free_bytes;
  const uint64_t allowed = is_limited ? options.memory_limit : supply.free_bytes;
  const uint64_t fixed = demand.weights + options.reserved_bytes + demand.working;

  const int64_t shortest =
      options.context != 0 ? options.context : std::min(dimensions.usual_context, kShortestContext);
  const int64_t fewest_pages = ceil_div(shortest, kPageSize);
  const int64_t fewest_window_pages = pages_in_window(bytes.window) + pages_in_step(limits);
  const uint64_t least_cache = least_cache_bytes(states, shortest, limits);
  if (fixed + least_cache > allowed) {
    fail(
        Fault::kLimit,
        "it needs {} bytes ({} MiB for the weights, {} to work in, and {} for a context of {} tokens), but "
        "{}",
        fixed + least_cache, mebibytes(fixed - demand.working), mebibytes(demand.working),
        mebibytes(least_cache), shortest,
        is_limited ? text("the memory limit is {}", allowed) : text("{} has {} free", supply.owner, allowed));
  }

  // Of memory that is merely free, a tenth is left to libraries and other programs.
  const uint64_t share = share_of(supply.free_bytes, options);
  const uint64_t room = std::clamp(share, fixed, allowed) - fixed;
  const uint64_t usable = room - (is_limited && allowed <= share ? 0 : room / 10);
  // An image encoder is loaded later, if at all, and works in as much again as its weights take.
  const auto spare = static_cast<int64_t>(
      std::min(usable - std::min(2 * dimensions.encoder_bytes, usable * 3 / 4), supply.most_cache_bytes));

  // Further slots may take half of what the least cache leaves, and further windows half of the rest. Those
  // that no sequence holds keep the ends of recent prompts.
  const int64_t sequences =
      std::min(kSequencesInContext * std::clamp<int64_t>(options.batch, 1, limits.rows), 2 * limits.rows);
  const int64_t beyond_least = std::max<int64_t>(spare - static_cast<int64_t>(least_cache), 0);
  const auto in_layer = static_cast<int64_t>(std::min<uint64_t>(supply.most_layer_bytes, INT64_MAX / 2));
  const int64_t most_slots = std::clamp<int64_t>(in_layer / bytes.largest_slot, 2, 2 * sequences);
  const int64_t slots = bytes.slot == 0 ? 0 : std::min(most_slots, 2 + beyond_least / 2 / bytes.slot);
  const int64_t window_pages = std::min(
      sequences * pages_in_window(bytes.window) + 2 * pages_in_step(limits),
      fewest_window_pages + beyond_least / (slots == 0 ? 2 : 4) / std::max<int64_t>(bytes.window_page, 1));
  const auto most_pages = std::clamp<int64_t>(
      std::min(bytes.pages_within(spare - slots * bytes.slot, window_pages), in_layer / bytes.largest_page),
      fewest_pages, INT32_MAX);
  const int64_t context =
      options.context != 0 ? options.context : std::min(dimensions.usual_context, most_pages * kPageSize);
  const int64_t pages = std::min(
      most_pages, checked_multiply(ceil_div(context, kPageSize), std::max<int64_t>(options.batch, 1)));

  const bool frees = bytes.window > 0 && window_pages < pages;
  Budget budget{{context, pages, options.dtype, slots, frees ? window_pages : 0, frees ? bytes.window : 0},
                static_cast<uint64_t>(bytes.of_pages(pages, window_pages) + slots * bytes.slot),
                fixed + 2 * dimensions.encoder_bytes,
                {}};
  if (options.context == 0) {
    budget.choice = text("the context is {} tokens{}, with a cache of {} MiB", context,
                         context < dimensions.usual_context
                             ? text(" (the model's {} do not fit)", dimensions.usual_context)
                             : "",
                         mebibytes(budget.cache_bytes));
  }
  return budget;
}

}  // namespace doppio::generate
