// What doppio_train_options say, with their defaults resolved.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace doppio::train {

// The numbers are those of the C API's enumerations.
enum class Loss { kAutomatic, kCrossEntropy, kBinaryCrossEntropy, kSquaredError };
enum class Optimizer { kAdamW, kSgd };
enum class Schedule { kConstant, kCosine };

struct Settings {
  Loss loss = Loss::kAutomatic;
  Optimizer optimizer = Optimizer::kAdamW;
  Schedule schedule = Schedule::kConstant;
  double rate = 0;
  double momentum = 0;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double decay = 0;
  double clip = 0;
  int64_t warmup = 0;
  int64_t epochs = 1;
  int64_t batch = 0;       // Samples in one pass through the model; zero to choose.
  int64_t accumulate = 1;  // Passes in one step, on each rank.
  int64_t ranks = 1;
  double validation = 0;
  bool shuffles = true;
  uint64_t seed = 0;

  std::vector<std::string> frozen = {};
  bool trains_head_only = false;
  int64_t classes = 0;  // For a new head.

  std::string checkpoint = {};
  int64_t checkpoint_every = 0;
  bool resumes = false;

  int64_t passes() const { return accumulate * ranks; }
};

}  // namespace doppio::train
