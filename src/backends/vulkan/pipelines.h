// Compiled kernels. Like their device they stay, and since most sizes are arguments there are only so many.
#pragma once

#include <map>

#include "backends/vulkan/capabilities.h"
#include "core/fork.h"

namespace doppio::vulkan {

class Pipelines;

class Pipeline {
 public:
  Pipeline(const Pipelines& owner, std::string source, int threads);

  // All that its binary depends on, but for the driver.
  const std::string& key() const { return key_; }

  // Compiles it unless that is done, or `binary` or the user's cache has it.
  VkPipeline build(std::string binary = {});

  bool is_built() const { return handle_ != VK_NULL_HANDLE; }

  // Its SPIR-V and the driver's pipeline cache for it. Only after build().
  const std::string& binary() const { return binary_; }

 private:
  void create(const std::string& spirv, std::string_view cache_data);

  const Pipelines& owner_;
  std::string key_;
  int threads_;
  Mutex mutex_;
  std::atomic<VkPipeline> handle_ = VK_NULL_HANDLE;
  std::string binary_;
};

class Pipelines {
 public:
  Pipelines(VkDevice device, const Capabilities& capabilities);

  // It is not built yet.
  Pipeline& find(const std::string& source, int threads);

  // They all take push constants, and nothing else.
  VkPipelineLayout layout() const { return layout_; }

 private:
  friend Pipeline;

  VkDevice device_;
  const Capabilities& capabilities_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  Mutex mutex_;
  std::map<std::string, Pipeline> known_;
};

}  // namespace doppio::vulkan
