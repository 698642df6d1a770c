#include "generate/drafts.h"

namespace doppio::generate {
namespace {

// A draft must promise this much more speed, since its chances are only estimates.
constexpr double kLeastGain = 0.08;

// From `doppio bench --batch` on two Xeon cores and on an H200, rounded up.
constexpr RowPrices kHostPrices = {0.1, 0.1, 0.6, 0.6};
constexpr RowPrices kDevicePrices = {0.2, 0.02, 0.5, 0.4};

// From an H100, where a second row costs a dense model its persistent kernel.
constexpr RowPrices kPersistentPrices = {0.45, 0.02, 0.5, 0.4};

double price_of_row(const RowPrices& prices, const Decoder& decoder, const Sequence& sequence) {
  const Decoder::Traffic traffic = decoder.traffic(sequence.size());
  const double price =
      (prices.weights * traffic.weights + prices.experts * traffic.experts + prices.cache * traffic.cache) /
      traffic.total();
  // After a wrong guess, a recurrent layer reads the right tokens before it again.
  return decoder.budget().cache.slots > 0 ? 1.5 * price : price;
}

// A GPU takes as long to start a layer's kernels as to read so many bytes.
constexpr double kLaunchBytes = 30e6;

double cost_of_step(const Decoder& decoder, const Sequence& sequence) {
  const double launches =
      decoder.is_on_device() ? kLaunchBytes * static_cast<double>(decoder.dimensions().layers) : 0;
  return decoder.traffic(sequence.size()).total() + launches;
}

// A search of the whole text costs far less than attending to it. But without attention, a token's time must
// not grow with the text.
constexpr int64_t kReachWithoutPages = 1024;

// A draft model that has stopped paying is tried again after so many steps.
constexpr int64_t kStepsBetweenTrials = 24;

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

// Without instructions for products of bytes, arithmetic is the limit until many threads share it. On two
// AVX2 cores, a row takes half as long as reading weights of 8 bits.
RowPrices RowPrices::of(const Decoder& decoder) {
  const Environment& environment = decoder.session().environment();
  if (!decoder.multiplies_on_host()) {
    const bool is_dense = decoder.dimensions().expert_bytes == 0 && decoder.budget().cache.slots == 0;
    return is_dense && environment.preferred().tuned_for().architecture == "sm_90" ? kPersistentPrices
                                                                                   : kDevicePrices;
  }
  const std::string isa = environment.cpu().tuned_for().architecture;
  if (isa != "baseline" && isa != "avx2" && isa != "avx512") return kHostPrices;

  const models::Dimensions& sizes = decoder.dimensions();
  const double density =
      std::min(static_cast<double>(sizes.parameter_count) / static_cast<double>(sizes.weight_bytes), 1.0);
  RowPrices prices = kHostPrices;
  prices.weights = std::max(prices.weights, density * std::min(1.5 / environment.threads().count(), 0.5));
  return prices;
}

// Times are in steps with one token.
struct Drafter::Prices {
  double first;
  double row;
  int64_t rows;  // That the step has already.
  int64_t sequences;

  double time_of(int64_t drafted) const {
    const int64_t count = rows + drafted;
    return 1 + (count > 1 ? first : 0) + row * static_cast<double>(count - 1);
  }

  double tokens_from(std::span<const DraftToken> draft) const {
    double chance = 1;
    auto expected = static_cast<double>(sequences);
    for (const DraftToken& token : draft) expected += chance *= token.chance;
    return expected;
  }

  int64_t best_length(std::span<const DraftToken> draft) const {
    int64_t best = 0;
    double best_rate = (static_cast<double>(sequences) + kLeastGain) / time_of(0);
    for (int64_t length = 1; length <= std::ssize(draft); ++length) {
      const double rate = tokens_from(draft.first(length)) / time_of(length);
      if (rate <= best_rate) continue;
      best_rate = rate;
      best = length;
    }
    return best;
  }
};

Drafter::Drafter(const Decoder& decoder, const RowPrices& prices, const Decoder* draft_model)
    : decoder_(decoder), row_prices_(prices) {
  if (draft_model != nullptr) model_.emplace(*draft_model);
}

std::vector<DraftToken> Drafter::ask_model(const Sequence& sequence, int64_t count, const Prices& prices,
                                           const RunOptions& options) {
  const double price = cost_of_step(model_->decoder(), sequence) / cost_of_step(decoder_, sequence);
  const auto rate_of = [&](std::span<const DraftToken> draft) {
    return prices.tokens_from(draft) /
           (prices.time_of(std::ssize(draft)) + price * static_cast<double>(draft.size()));
  };
  const auto wants_more = [&](std::span<const DraftToken> draft) {
    std::vector<DraftToken> longer(draft.begin(), draft.end());
    longer.push_back({0, model_->usual_chance()});
    return std::ssize(longer) <= count && rate_of(longer) > rate_of(draft);
  };
  if (!wants_more({}) && ++steps_without_model_ < kStepsBetweenTrials) return {};
  if (std::exchange(steps_without_model_, 0) == kStepsBetweenTrials) model_->doubt_usual_chance();

  std::vector<DraftToken> draft = model_->propose(sequence, options, wants_more);
  const auto is_unknown = [&](const DraftToken& guess) {
    return guess.token >= decoder_.dimensions().vocabulary;
  };
  draft.erase(std::ranges::find_if(draft, is_unknown), draft.end());
  return draft;
}

std::vector<DraftToken> Drafter::propose(Sequence& sequence, int64_t count, const Prices& prices,
                                         const RunOptions& options) {
  std::vector<DraftToken> draft =
      sequence.drafter.propose(sequence.tokens, count, decoder_.has_pages() ? INT64_MAX : kReachWithoutPages);
  const float chance = draft.empty() ? 0 : draft[0].chance;
  if (count < 1) return draft;
  if (model_ && prices.sequences == 1 && chance < model_->usual_chance()) {
    std::vector<DraftToken> modelled = ask_model(sequence, count, prices, options);
    if (!modelled.empty()) return modelled;
  }
  if (!sequence.head_guess || sequence.head_rate.value <= chance) return draft;
  if (draft.empty() || draft[0].token != *sequence.head_guess) draft.resize(1);
  draft[0] = {*sequence.head_guess, sequence.head_rate.value};
  return draft;
}

void Drafter::add_drafts(StepPlan& plan, const RunOptions& options) {
  int64_t rows = 0;
  for (const Work& work : plan.work) {
    if (!work.is_decoding || work.samples.empty()) return;
    rows += std::ssize(work.tokens) - work.cached;
  }

  for (size_t index = 0; index < plan.work.size() && rows < kMostDraftRows; ++index) {
    Sequence& sequence = *plan.sequences[index];
    const Prices prices = {row_prices_.first, price_of_row(row_prices_, decoder_, sequence), rows,
                           std::ssize(plan.work)};
    const int64_t most =
        std::min(kMostDraftRows - rows, longest_draft(sequence, decoder_.budget().cache.context));
    const std::vector<DraftToken> draft = propose(sequence, most, prices, options);
    const int64_t best_length = prices.best_length(draft);
    if (best_length == 0) continue;

    // Only its last draft can differ from the tokens.
    std::vector<int32_t>& guessed = sequence.guessed;
    guessed.erase(guessed.end() - std::min(std::ssize(guessed), kMostDraftRows), guessed.end());
    guessed.insert(guessed.end(), sequence.tokens.begin() + std::ssize(guessed), sequence.tokens.end());
    Work& work = plan.work[index];
    for (int64_t place = 0; place < best_length; ++place) {
      guessed.push_back(draft[place].token);
      work.samples.push_back(sequence.sample_for(sequence.generated() + 1 + place));
    }
    work.tokens = guessed;
    work.sample_after = sequence.sample_for(sequence.generated() + 1 + best_length);
    if (work.logit_rows > 0) work.logit_rows += best_length;
    rows += best_length;
  }
}

}  // namespace doppio::generate
