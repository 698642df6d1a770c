// doppio.Sample.
#include "backends/cpu/plain/logit_edits.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"

namespace doppio::cpu::tuned {

Kernel bind_sample(const Binding& binding) {
  const plain::LogitEdits edits(binding);
  const int64_t worker_words = round_up(edits.scratch_words(), 16);
  const auto run = [=, rows = binding.output().size()](const Frame& frame) {
    frame.threads.for_each(rows, [&](int64_t row, int worker) {
      const Sample& settings = frame.input<Sample>(Sample::kSettings)[row];
      float* own = reinterpret_cast<float*>(frame.scratch) + worker * worker_words;
      frame.output<int32_t>()[row] = language_table().sample(
          {settings.temperature, settings.top_k, settings.top_p, settings.min_p, settings.draw},
          edits.apply(frame, row, own), own, edits.vocabulary());
    });
  };
  return {"sample", run, binding.threads().count() * worker_words * sizeof(float)};
}

}  // namespace doppio::cpu::tuned
