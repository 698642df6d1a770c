// What is known of a model whether or not it is loaded.
#pragma once

#include <atomic>
#include <span>

#include "serve/module.h"

namespace doppio::serve {

enum Capability : unsigned {
  kCompletes = 1U << 0,
  kChats = 1U << 1,
  kSeesImages = 1U << 2,
  kCallsTools = 1U << 3,
  kReasons = 1U << 4,
  kFillsIn = 1U << 5,
  kEmbeds = 1U << 6,
  kScores = 1U << 7,
  kTranscribes = 1U << 8,
  kRunsTensors = 1U << 9,
  kSpeaks = 1U << 10,
};

struct CapabilityName {
  Capability capability;
  const char* name;
};

struct ModelCard {
  explicit ModelCard(Source given);

  void measure_files();

  // Also reads what it can from their headers.
  void outline();
  void describe(const LanguageModel& model);

  bool can(Capability capability) const { return (capabilities & capability) != 0; }
  bool may(Capability capability) const { return ((capabilities | unknown_capabilities) & capability) != 0; }
  std::vector<std::string> list_capabilities(std::span<const CapabilityName> names) const;

  Source source;
  std::string label;  // For its metrics.
  std::string format;
  int64_t modified = 0;
  uint64_t weight_bytes = 0;

  // A language model's.
  std::string architecture;
  uint64_t parameter_count = 0;
  std::atomic<uint32_t> context = 0;  // The trained one, until it is loaded.

  std::atomic<unsigned> capabilities = 0;
  unsigned unknown_capabilities = 0;  // Those that only loading it will show.
};

enum class ModelKind { kLanguage, kPooledLanguage, kSpeech, kGraph };

ModelKind kind_of(const std::string& path);
unsigned capabilities_of(const LanguageModel& model);

}  // namespace doppio::serve
