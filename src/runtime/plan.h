// A stage bound to sizes: kernels in order, and where each of their operands lives.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/environment.h"
#include "runtime/stage.h"

namespace doppio {

// An offset into a block of memory that is only known when the plan runs.
struct Address {
  // The stage's inputs follow these, and then its outputs.
  enum Region : size_t { kAbsolute, kHostArena, kDeviceArena, kFirstInput };

  size_t region = kAbsolute;
  uintptr_t offset = 0;
};

struct Step {
  Kernel kernel;
  const Backend* backend = nullptr;
  std::vector<Address> operands;  // Inputs, outputs, then scratch.
  size_t input_count = 0;

  // For errors and profiles. A copy between memories, or a wait for one, has no node.
  const Node* node = nullptr;
  std::span<const Operand> types;         // The plan retains them.
  std::vector<const std::string*> names;  // Null for a constant.
};

// What planning made of a node. The next plan takes it over if the node's inputs have not changed.
struct Decision;
using Decisions = std::unordered_map<const Node*, std::shared_ptr<const Decision>>;

struct Plan {
  static constexpr size_t kNoInput = SIZE_MAX;

  std::vector<Step> steps;
  std::vector<Operand> outputs;
  std::vector<bool>
      is_for_device;  // For each input, then output: whether only copies to or from it touch it.
  size_t host_bytes = 0;
  size_t device_bytes = 0;
  bool uses_device = false;
  size_t device = 0;                       // Among the model's.
  std::vector<const Transfer*> transfers;  // Of all its kernels.
  std::shared_ptr<const void> identity =
      std::make_shared<char>();                       // For others to see when the plan is gone.
  std::vector<std::shared_ptr<const void>> retained;  // The constants that steps point into.
  std::vector<size_t> shared_inputs;                  // For each output, the input whose memory it may have.
  Decisions decisions;                                // Its steps point into them too.
};

// `earlier` is null, or another plan of this stage.
Plan make_plan(const Environment& environment, const Stage& stage, std::span<const Tensor> inputs,
               const Plan* earlier);

}  // namespace doppio
