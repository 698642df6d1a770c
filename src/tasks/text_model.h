// A model that reads texts, with its tokeniser: from each text to a vector, or to one for each token.
#pragma once

#include "generate/scheduler.h"
#include "tasks/batch_graph.h"
#include "tasks/text_settings.h"
#include "text/tokenizer/tokenizer_file.h"

namespace doppio::tasks {

using EncodedText = tokenizers::TokenizerFile::Encoded;

struct TextOptions : BatchOptions {
  std::optional<std::string> prompt = {};
  std::optional<std::string> prompt_name = {};
  int64_t max_tokens = 0;  // Zero for the model's own.
};

// For a call on images.
void expect_no_text_options(const TextOptions& options);

// What the model gives for one text.
struct Rows {
  std::span<const float> numbers;
  size_t width;
  bool are_tokens;  // Otherwise there is one row.
};

// Any number of threads may use one at once.
class TextModel {
 public:
  // `graph` is absent for a causal model, which runs step by step.
  TextModel(const Loader& loader, const ModelSource& files, models::Part part, std::optional<Runner> graph,
            std::initializer_list<std::string_view> outputs);

  const TextSettings& settings() const { return settings_; }
  const tokenizers::TokenizerFile& tokenizer() const { return tokenizer_; }
  const BatchGraph* graph() const { return graph_ ? &*graph_ : nullptr; }

  // Where a text is cut. It fails on one that is more than the model can take.
  int64_t max_tokens(int64_t wanted = 0) const;

  std::string prompt(const TextOptions& options) const;

  // Each after the prompt, and cut. `seconds` is empty, or has the other text of each pair.
  std::vector<EncodedText> encode(std::span<const std::string_view> texts,
                                  std::span<const std::string_view> seconds,
                                  const TextOptions& options) const;

  // The inputs for these texts as one batch.
  NamedTensors tabulate(std::span<const EncodedText* const> texts, int64_t length) const;
  int64_t padded_length(int64_t length) const;

  // Calls `use` for each text, in any order. With `wants_last`, a text's other tokens may be left out.
  void run(std::span<const EncodedText> texts, bool wants_last, const BatchOptions& options,
           FunctionRef<void(size_t text, const Rows& rows)> use) const;

 private:
  using Order = std::span<const EncodedText* const>;

  void load_decoder(const Loader& loader, const ModelSource& files, models::Part part);
  void study_graph(const ModelSource& files);
  bool is_padding_harmless() const;
  size_t count_batch(Order rest, const BatchOptions& options) const;
  Rows rows_of(const Tensor& output, size_t row, const EncodedText& text) const;
  size_t run_batches(Order rest, const BatchOptions& options,
                     FunctionRef<void(const EncodedText*, const Rows&)> use) const;
  size_t count_side_by_side(Order rest, const BatchOptions& options) const;
  void run_side_by_side(Order texts, size_t done, const BatchOptions& options,
                        FunctionRef<void(const EncodedText*, const Rows&)> use) const;
  size_t run_steps(Order rest, bool wants_last, const BatchOptions& options,
                   FunctionRef<void(const EncodedText*, const Rows&)> use) const;

  TextSettings settings_;
  tokenizers::TokenizerFile tokenizer_;
  int64_t context_ = 0;  // The most positions; zero if it is not known.
  int64_t max_tokens_ = 0;

  std::optional<BatchGraph> graph_;
  TextInputNames names_;
  int64_t fixed_rows_ = 0;  // These two are zero if any will do.
  int64_t fixed_length_ = 0;
  bool pads_ = false;

  std::unique_ptr<generate::Decoder> decoder_;
  std::unique_ptr<generate::Scheduler> scheduler_;
};

}  // namespace doppio::tasks
