// The texts and images that a task is run on, a part at a time, with a progress bar.
#pragma once

#include <doppio/doppio.hpp>

#include "cli/commands.h"
#include "cli/inputs/corpus.h"
#include "cli/output/progress_bar.h"

namespace doppio::cli {

struct InputPart {
  std::vector<std::string> texts;  // Or the images' paths.
  std::vector<Tensor> images;
};

// The texts that were too long for the model.
class CutTexts {
 public:
  // Says of each text whether it was cut. `start` is the first one's index.
  std::vector<bool> add(const std::vector<int64_t>& lengths, uint32_t max_tokens, size_t start);

  // Tells the user, and gives their indices.
  const std::vector<size_t>& report() const;

 private:
  std::vector<size_t> indices_;
  int64_t longest_ = 0;
  uint32_t max_tokens_ = 0;
};

class TaskInputs {
 public:
  // An operand is an image, or a folder of them, if the model takes no text, or takes images and it names
  // one. `file` is empty or a Corpus, whose texts come last.
  TaskInputs(const doppio_task_info& model, Operands operands, const std::string& file,
             uint64_t memory_limit);

  // Nothing after the last. Wipe the bar before printing.
  std::optional<InputPart> next();

  // `options`, with a callback that moves the bar.
  BatchOptions shown(BatchOptions options);
  void wipe_bar() { bar_.wipe(); }

  // As CutTexts does, for the latest part.
  std::vector<bool> find_cut(const std::vector<int64_t>& lengths, uint32_t max_tokens) {
    return cut_.add(lengths, max_tokens, start_);
  }
  const std::vector<size_t>& report_cut() const { return cut_.report(); }

 private:
  struct Operand {
    std::string text;
    bool is_image;
  };

  std::vector<Operand> operands_;
  std::optional<Corpus> corpus_;
  uint64_t memory_limit_;
  ProgressBar bar_;
  size_t start_ = 0;  // Of the latest part.
  size_t end_ = 0;
  CutTexts cut_;
};

}  // namespace doppio::cli
