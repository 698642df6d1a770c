// Which type each tensor gets. A name such as Q4_K_M stands for a mix, in which the matrices that harm a
// model most have more bits. The mixes are llama.cpp's, so that a name means one size everywhere.
#pragma once

#include <map>
#include <string>

#include "models/checkpoint_index.h"

namespace doppio::quantize {

// The numbers are those of "general.file_type".
enum class FileType {
  kNone = -1,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ8_0 = 7,
  kQ5_0 = 8,
  kQ5_1 = 9,
  kQ2K = 10,
  kQ3KS = 11,
  kQ3KM = 12,
  kQ3KL = 13,
  kQ4KS = 14,
  kQ4KM = 15,
  kQ5KS = 16,
  kQ5KM = 17,
  kQ6K = 18,
  kIq2Xxs = 19,
  kIq2Xs = 20,
  kQ2KS = 21,
  kIq3Xs = 22,
  kIq3Xxs = 23,
  kIq1S = 24,
  kIq4Nl = 25,
  kIq3S = 26,
  kIq3M = 27,
  kIq2S = 28,
  kIq2M = 29,
  kIq4Xs = 30,
  kIq1M = 31,
  kBf16 = 32,
  kTq1_0 = 36,
  kTq2_0 = 37,
  kMxfp4Moe = 38,
};

struct Mix {
  std::string_view name;
  FileType file_type;
  Encoding usual;
  bool is_uniform = false;  // Whether all the layers' matrices have that.
};

// In any case.
const Mix& find_mix(std::string_view name);

struct TensorType {
  Encoding wanted;
  Encoding encoding;  // Another, if the rows are not whole blocks of that.
  bool needs_importance = false;
};

std::map<std::string, TensorType> choose_types(const Mix& mix, const models::CheckpointIndex& index,
                                               bool has_importance);

}  // namespace doppio::quantize
