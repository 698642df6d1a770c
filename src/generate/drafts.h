// Speculative decoding. A step also reads a guess at a sequence's next tokens, and samples after each with
// the draw that belongs to that place. The samples count for as long as they agree with the guess, so the
// text is the one that a token a step would have given.
#pragma once

#include "generate/model_drafter.h"

namespace doppio::generate {

// What a step takes longer than one with a single token, as shares of the time that it takes to read each
// kind of bytes.
struct RowPrices {
  double first;    // Once, for leaving the kernels for one row.
  double weights;  // This and the rest are for each row.
  double experts;
  double cache;

  static RowPrices of(const Decoder& decoder);
};

// Its guesses come from n-grams and, where those promise less, from the decoder's draft head or a draft
// model. Only the thread that runs a step uses it.
class Drafter {
 public:
  // The decoders must outlive it.
  Drafter(const Decoder& decoder, const RowPrices& prices, const Decoder* draft_model = nullptr);

  // Lengthens the work of a plan's sequences by the guesses that are worth their rows. That follows from the
  // tokens and the models' sizes, never from a clock, so that a run can be repeated.
  void add_drafts(StepPlan& plan, const RunOptions& options);

 private:
  struct Prices;

  std::vector<DraftToken> propose(Sequence& sequence, int64_t count, const Prices& prices,
                                  const RunOptions& options);
  std::vector<DraftToken> ask_model(const Sequence& sequence, int64_t count, const Prices& prices,
                                    const RunOptions& options);

  const Decoder& decoder_;
  RowPrices row_prices_;
  std::optional<ModelDrafter> model_;
  int64_t steps_without_model_ = 0;
};

}  // namespace doppio::generate
