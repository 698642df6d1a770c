// Speculative decoding. A step also reads a guess at a sequence's next tokens, and samples after each with
// the draw that belongs to that place. The samples count for as long as they agree with the guess, so the
// text is the one that a token a step would have given.
#pragma once

#include "generate/step_plan.h"

namespace doppio::generate {

// Lengthens the work of a plan's sequences by the guesses that are worth their rows. That follows from the
// tokens and the model's sizes, never from a clock, so that a run can be repeated.
void add_drafts(StepPlan& plan, const Decoder& decoder);

}  // namespace doppio::generate
