// Fitting a language model and its cache into the memory that there is.
#pragma once

#include "models/decoder_graph.h"

namespace doppio::generate {

// doppio_language_options, but for the model's own. Zero means the default.
struct CacheOptions {
  int64_t context = 0;
  int64_t batch = 0;
  DType dtype = DType::kFloat16;
  uint64_t memory_limit = 0;
  double memory_share = 0;
  std::vector<uint64_t> gpu_memory = {};  // One for all, or one for each.
  int64_t cpu_layers = 0;
  uint64_t reserved_bytes = 0;  // For a draft model, in the first device's memory.
};

// The most that one step takes. Its working memory grows with both.
struct StepLimits {
  int64_t tokens;
  int64_t rows;  // Of logits, and so sequences.
  bool reads_whole_images = false;
};

// An image whose tokens see each other is read in one step, whatever the limit.
constexpr int64_t kMostWholeImageTokens = 1280;

// Of a window's own pages: the most that a sequence holds between steps, and what a step's tokens add.
int64_t pages_in_window(int64_t window);
int64_t pages_in_step(const StepLimits& limits);

struct Budget {
  nn::CacheShape cache;
  uint64_t cache_bytes;
  uint64_t other_bytes;  // The weights, the working memory and any image encoder.
  std::string choice;    // What was chosen and why, for the user; empty if they chose.
};

struct Demand {
  uint64_t weights;
  uint64_t working;
};

// For a model that is all in the host's memory.
Demand demand_on_host(const models::Dimensions& dimensions, const StepLimits& limits);

struct Supply {
  uint64_t free_bytes;
  std::string owner;  // As it goes before "has".
  uint64_t most_cache_bytes = UINT64_MAX;
  uint64_t most_layer_bytes = UINT64_MAX;  // A layer's state is one allocation.
};

uint64_t mebibytes(uint64_t bytes);  // Rounded up.
uint64_t share_of(uint64_t bytes, const CacheOptions& options);
uint64_t least_cache_bytes(std::span<const nn::LayerState> states, int64_t context, const StepLimits& limits);

// Fails, with the bytes that are needed and free, if the model and its context cannot fit.
Budget make_budget(const models::Dimensions& dimensions, std::span<const nn::LayerState> states,
                   const CacheOptions& options, const StepLimits& limits, const Demand& demand,
                   const Supply& supply);

}  // namespace doppio::generate
