// doppio.Sample.
#include "backends/cpu/plain/penalties.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"

namespace doppio::cpu::tuned {

Kernel bind_sample(const Binding& binding) {
  const int64_t vocabulary = binding.input(Sample::kLogits).shape[1];
  const int64_t remembered = binding.input(Sample::kHistory).shape[1];
  const int64_t worker_words = round_up(vocabulary + remembered, 16);
  const auto run = [=, rows = binding.output().size()](const Frame& frame) {
    frame.threads.for_each(rows, [&](int64_t row, int worker) {
      const Sample& settings = frame.input<Sample>(Sample::kSettings)[row];
      const float* logits = frame.input<float>(Sample::kLogits) + row * vocabulary;
      const int32_t* history = frame.input<int32_t>(Sample::kHistory) + row * remembered;
      float* own = reinterpret_cast<float*>(frame.scratch) + worker * worker_words;
      if (std::any_of(history, history + remembered, [](int32_t token) { return token >= 0; })) {
        auto* sorted = reinterpret_cast<int32_t*>(std::copy_n(logits, vocabulary, own));
        plain::penalize(settings, {sorted, std::copy_n(history, remembered, sorted)},
                        {own, own + vocabulary});
        logits = own;
      }
      frame.output<int32_t>()[row] = language_table().sample(
          {settings.temperature, settings.top_k, settings.top_p, settings.min_p, settings.draw}, logits, own,
          vocabulary);
    });
  };
  return {"sample", run, binding.threads().count() * worker_words * sizeof(float)};
}

}  // namespace doppio::cpu::tuned
