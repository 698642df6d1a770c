// What each Vulkan device is and can do. Nothing else in this back end asks the driver, or knows a vendor.
#pragma once

#include <vulkan/vulkan_core.h>

#include "runtime/backend.h"

namespace doppio::vulkan {

// Fails with "Vulkan could not <action>: <reason>".
void check(VkResult result, const char* action);

// Of the matrix units' float16 product with float32 sums: [rows,depth] times [depth,columns].
struct MatrixShape {
  int rows = 0;
  int columns = 0;
  int depth = 0;
};

struct Capabilities {
  VkPhysicalDevice physical;
  std::string description;  // The device, the driver and its version.
  std::string lack;         // Why it cannot be used; empty if it can.
  DeviceInfo::Kind kind;
  std::vector<const char*> extensions;  // Those that are used.
  uint32_t queue_family;

  int subgroup_size;
  bool fills_subgroups;
  bool chooses_subgroup_size;
  int most_threads;
  int shared_bytes;
  uint32_t most_blocks;  // In one dispatch.
  uint32_t push_bytes;
  int units;  // Multiprocessors or compute units; a guess, if the driver does not say.

  VkPhysicalDeviceMemoryProperties memory;
  uint32_t heap;  // The largest that is the device's own.
  uint64_t largest_buffer;
  bool shares_memory;  // Whether the host writes to it in place.
  bool reports_budget;

  bool keeps_nans;
  bool has_float16;
  bool has_dots;  // Fast dot products of four signed bytes.
  MatrixShape matrix;

  bool has_matrices() const { return matrix.rows != 0; }

  // The multiply-adds that one submission may have. They take a slow device of its kind under half a second,
  // where a desktop's driver resets the GPU after two.
  double work_limit() const;

  // The features in use, as in "subgroups of 32, float16, dots, matrices".
  std::string features() const;

  VkDevice create_device() const;
};

// Discrete GPUs come first, and software last. Fails if there is none.
const std::vector<Capabilities>& find_devices();

}  // namespace doppio::vulkan
