#include "generate/budget.h"

#include "core/memory.h"
#include "generate/pages.h"

namespace doppio::generate {
namespace {

// A default context that is shorter than this is of no use.
constexpr int64_t kShortestContext = 256;

// Slots are for so many sequences in each whole context, since most are shorter. Each takes two.
constexpr int64_t kSequencesInContext = 4;

// A step's activations and logits, as much again for scratch, and one product's weights in 16 bits.
uint64_t working_bytes(const models::Dimensions& sizes, const StepLimits& limits) {
  const int64_t token = 3 * sizes.width + sizes.feed_forward_width + sizes.mixer_floats +
                        (sizes.heads + 2 * sizes.kv_heads) * sizes.head_depth;
  const int64_t floats =
      checked_add(checked_multiply(limits.tokens, token), checked_multiply(limits.rows, sizes.vocabulary));
  return checked_add(checked_multiply(floats, 2 * sizeof(float)), 4 * sizes.width * sizes.feed_forward_width);
}

uint64_t mebibytes(uint64_t bytes) { return (bytes + kMebibyte - 1) / kMebibyte; }

}  // namespace

Budget make_budget(const models::Dimensions& dimensions, std::span<const nn::LayerState> states,
                   const CacheOptions& options, const StepLimits& limits, uint64_t free_bytes,
                   const std::string& device) {
  int64_t page_bytes = 0;
  int64_t slot_bytes = 0;
  for (const nn::LayerState& state : states) {
    page_bytes = checked_add(page_bytes, state.page_bytes);
    slot_bytes = checked_add(slot_bytes, state.slot_bytes);
  }
  page_bytes = std::max<int64_t>(page_bytes, 1);  // Without attention, pages still name prefixes.
  const bool is_limited = options.memory_limit != 0 && options.memory_limit < free_bytes;
  const uint64_t allowed = is_limited ? options.memory_limit : free_bytes;
  const uint64_t fixed = dimensions.packed_bytes + working_bytes(dimensions, limits);

  const int64_t shortest =
      options.context != 0 ? options.context : std::min(dimensions.usual_context, kShortestContext);
  const int64_t fewest_pages = ceil_div(shortest, kPageSize);
  const uint64_t least_cache =
      checked_add(checked_multiply(fewest_pages, page_bytes), checked_multiply(2, slot_bytes));
  if (fixed + least_cache > allowed) {
    fail(Fault::kLimit,
         "it needs {} bytes ({} MiB for the weights, {} to work in, and {} for a context of {} tokens), but "
         "{}",
         fixed + least_cache, mebibytes(dimensions.packed_bytes),
         mebibytes(working_bytes(dimensions, limits)), mebibytes(least_cache), shortest,
         is_limited ? text("the memory limit is {}", allowed) : text("{} has {} free", device, allowed));
  }

  // Of memory that is merely free, a tenth is left to libraries and other programs.
  const uint64_t share = options.memory_share == 0
                             ? free_bytes
                             : static_cast<uint64_t>(options.memory_share * static_cast<double>(free_bytes));
  const uint64_t room = std::clamp(share, fixed, allowed) - fixed;
  const auto spare = static_cast<int64_t>(room - (is_limited && allowed <= share ? 0 : room / 10));

  // Further slots may take half of what the least cache leaves.
  const int64_t sequences =
      std::min(kSequencesInContext * std::clamp<int64_t>(options.batch, 1, limits.rows), 2 * limits.rows);
  const int64_t beyond_least = std::max<int64_t>(spare - static_cast<int64_t>(least_cache), 0);
  const int64_t slots = slot_bytes == 0 ? 0 : std::min(2 * sequences, 2 + beyond_least / 2 / slot_bytes);
  const auto most_pages =
      std::clamp<int64_t>((spare - slots * slot_bytes) / page_bytes, fewest_pages, INT32_MAX);
  const int64_t context =
      options.context != 0 ? options.context : std::min(dimensions.usual_context, most_pages * kPageSize);
  const int64_t pages = std::min(
      most_pages, checked_multiply(ceil_div(context, kPageSize), std::max<int64_t>(options.batch, 1)));

  Budget budget{{context, pages, options.dtype, slots},
                static_cast<uint64_t>(pages * page_bytes + slots * slot_bytes),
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
