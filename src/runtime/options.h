// The choices that belong to a model, and to one run of it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace doppio {

// The numbers are doppio_precision's.
enum class Precision { kModel, kFp32, kFp16, kBf16, kTf32, kFp8 };

constexpr std::array<const char*, 6> kPrecisionNames = {"model", "fp32", "fp16", "bf16", "tf32", "fp8"};

constexpr const char* name_of(Precision precision) { return kPrecisionNames[static_cast<size_t>(precision)]; }

// doppio_model_options, with its defaults resolved.
struct ModelOptions {
  std::string device = "cpu";
  int threads = 1;
  Precision precision = Precision::kModel;
  bool reference = false;
  uint64_t memory_limit = uint64_t{1} << 32;
  std::function<void(const std::string&)> notice = nullptr;
};

// What doppio_step reports.
struct StepReport {
  std::string node;
  std::string op;
  std::string kernel;
  std::string device;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string shapes;
  double start_us = 0;
  double duration_us = 0;
  bool is_reference = false;
};

struct RunOptions {
  std::function<bool()> cancelled = nullptr;
  std::function<void(const StepReport&)> observe = nullptr;
  void* stream = nullptr;
  bool outputs_on_device = false;
};

}  // namespace doppio
