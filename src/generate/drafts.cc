#include "generate/drafts.h"

namespace doppio::generate {
namespace {

// A draft must promise this much more speed, since its chances are only estimates.
constexpr double kLeastGain = 0.08;

// What a step takes longer than one with a single token, as shares of the time that it takes to read each
// kind of bytes.
struct RowPrices {
  double first;    // Once, for leaving the kernels for one row.
  double weights;  // This and the rest are for each row.
  double experts;
  double cache;
};

// From `doppio bench --batch` on two Xeon cores and on an H200, rounded up.
constexpr RowPrices kHostPrices = {0.1, 0.1, 0.6, 0.6};
constexpr RowPrices kDevicePrices = {0.2, 0.02, 0.5, 0.4};

double price_of_row(const RowPrices& prices, const Decoder& decoder, const Sequence& sequence) {
  const Decoder::Traffic traffic = decoder.traffic(sequence.size());
  const double price =
      (prices.weights * traffic.weights + prices.experts * traffic.experts + prices.cache * traffic.cache) /
      (traffic.weights + traffic.experts + traffic.cache);
  // After a wrong guess, a recurrent layer reads the right tokens before it again.
  return decoder.budget().cache.slots > 0 ? 1.5 * price : price;
}

// A draft ends with its page. So it needs no other, and a recurrent layer's state is still kept at each
// page's end.
int64_t longest_draft(const Sequence& sequence, int64_t context) {
  const Request& request = sequence.request;
  // A later token is sampled without its mask. That gives the same one only if it is the likeliest.
  if (sequence.was_masked && request.sampling.temperature > 0) return 0;
  const int64_t room = std::min(round_up(sequence.size(), kPageSize), context) - sequence.size();
  return request.max_tokens == 0 ? room : std::min(room, request.max_tokens - sequence.generated() - 1);
}

}  // namespace

void add_drafts(StepPlan& plan, const Decoder& decoder) {
  int64_t rows = 0;
  for (const Work& work : plan.work) {
    if (!work.is_decoding || work.samples.empty()) return;
    rows += std::ssize(work.tokens) - work.cached;
  }

  const RowPrices& prices = decoder.is_on_device() ? kDevicePrices : kHostPrices;
  const auto sequences = static_cast<double>(plan.work.size());
  for (size_t index = 0; index < plan.work.size() && rows < kMostDraftRows; ++index) {
    Sequence& sequence = *plan.sequences[index];
    const std::vector<DraftToken> draft = sequence.drafter.propose(
        sequence.tokens,
        std::min(kMostDraftRows - rows, longest_draft(sequence, decoder.budget().cache.context)));
    const double row_price = price_of_row(prices, decoder, sequence);
    const auto time_of = [&](int64_t count) {
      return 1 + (count > 1 ? prices.first : 0) + row_price * static_cast<double>(count - 1);
    };

    int64_t best_length = 0;
    double best_rate = (sequences + kLeastGain) / time_of(rows);
    double chance = 1;
    double expected = sequences;
    for (int64_t length = 1; length <= std::ssize(draft); ++length) {
      expected += chance *= draft[length - 1].chance;
      if (expected / time_of(rows + length) <= best_rate) continue;
      best_rate = expected / time_of(rows + length);
      best_length = length;
    }
    if (best_length == 0) continue;

    sequence.guessed = sequence.tokens;
    Work& work = plan.work[index];
    for (int64_t place = 0; place < best_length; ++place) {
      sequence.guessed.push_back(draft[place].token);
      work.samples.push_back(sequence.sample_for(sequence.generated() + 1 + place));
    }
    work.tokens = sequence.guessed;
    if (work.logit_rows > 0) work.logit_rows += best_length;
    rows += best_length;
  }
}

}  // namespace doppio::generate
