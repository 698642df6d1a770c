// The quantised matrices of hub folders: FP8, MXFP4, NVFP4, AWQ, GPTQ and compressed-tensors.
#pragma once

#include <map>

#include "core/encoding.h"
#include "formats/json.h"
#include "formats/safetensors.h"

namespace doppio::models {

// What "quantization_config" says that the tensors do not.
struct HubQuantization {
  enum class Packing { kByTensors, kAwq, kGptq, kGptqV2 };

  Packing packing = Packing::kByTensors;
  int bits = 0;  // These three are AWQ's and GPTQ's.
  int64_t group_size = 0;
  bool is_symmetric = false;
  Integers block = {};  // The rows and columns that share a scale, where those may be ragged.

  // `settings` may be null.
  static HubQuantization read(const Json& settings);

  // Takes each quantised matrix's tensors out of `entries`, with the scales of activations, which doppio does
  // not round so. A matrix has the name that it would have if it were not quantised. Its rows are made when
  // read.
  std::map<std::string, EncodedTensor> take_matrices(safetensors::Entries& entries) const;
};

}  // namespace doppio::models
