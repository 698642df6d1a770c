#include "backends/vulkan/pipelines.h"

#include <cstring>

#include "backends/vulkan/compiler.h"
#include "kernels/vulkan/sources.h"
#include "runtime/program_cache.h"

namespace doppio::vulkan {
namespace {

// A binary is the size of its SPIR-V, that, and the cache's data. Without the first two, both parts are
// empty.
std::pair<std::string, std::string_view> split_binary(std::string_view binary) {
  uint64_t size = 0;
  if (binary.size() >= sizeof size) std::memcpy(&size, binary.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > binary.size() - sizeof size) return {};
  return {std::string(binary.substr(sizeof size, size)), binary.substr(sizeof size + size)};
}

template <typename Handle, auto kDestroy>
struct Owned {
  explicit Owned(VkDevice owner) : device(owner) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { kDestroy(device, handle, nullptr); }

  VkDevice device;
  Handle handle = VK_NULL_HANDLE;
};

}  // namespace

Pipeline::Pipeline(const Pipelines& owner, std::string source, int threads)
    : owner_(owner), key_(std::move(source) + text("// {}\n", shader_digest())), threads_(threads) {}

VkPipeline Pipeline::build(std::string binary) {
  const std::lock_guard lock(mutex_);
  if (handle_ != VK_NULL_HANDLE) return handle_;
  const CachedProgram cached("vulkan", owner_.capabilities_.description + '\n' + key_);
  if (binary.empty()) binary = cached.read();
  const auto [spirv, cache_data] = split_binary(binary);
  create(spirv.empty() ? compile_glsl(key_) : spirv, cache_data);
  if (spirv.empty()) cached.write(binary_);
  return handle_;
}

// The driver ignores a cache's data that is another driver's.
void Pipeline::create(const std::string& spirv, std::string_view cache_data) {
  VkDevice device = owner_.device_;
  const Capabilities& capabilities = owner_.capabilities_;
  Owned<VkShaderModule, vkDestroyShaderModule> module(device);
  const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = spirv.size(),
                                         .pCode = reinterpret_cast<const uint32_t*>(spirv.data())};
  check(vkCreateShaderModule(device, &code, nullptr, &module.handle), "load a kernel");
  Owned<VkPipelineCache, vkDestroyPipelineCache> cache(device);
  const VkPipelineCacheCreateInfo data = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                          .initialDataSize = cache_data.size(),
                                          .pInitialData = cache_data.data()};
  check(vkCreatePipelineCache(device, &data, nullptr, &cache.handle), "load a kernel");

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(capabilities.subgroup_size)};
  VkComputePipelineCreateInfo request = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = capabilities.chooses_subgroup_size ? &subgroup : nullptr,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.handle,
                .pName = "main"},
      .layout = owner_.layout_};
  if (capabilities.fills_subgroups && threads_ % capabilities.subgroup_size == 0)
    request.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  VkPipeline created = VK_NULL_HANDLE;
  check(vkCreateComputePipelines(device, cache.handle, 1, &request, nullptr, &created), "compile a kernel");

  const uint64_t spirv_size = spirv.size();
  size_t size = 0;
  check(vkGetPipelineCacheData(device, cache.handle, &size, nullptr), "save a kernel");
  std::string saved(size, '\0');
  check(vkGetPipelineCacheData(device, cache.handle, &size, saved.data()), "save a kernel");
  binary_.assign(reinterpret_cast<const char*>(&spirv_size), sizeof spirv_size)
      .append(spirv)
      .append(saved, 0, size);
  handle_ = created;
}

Pipelines::Pipelines(VkDevice device, const Capabilities& capabilities)
    : device_(device), capabilities_(capabilities) {
  const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, capabilities.push_bytes};
  const VkPipelineLayoutCreateInfo request = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                              .pushConstantRangeCount = 1,
                                              .pPushConstantRanges = &range};
  check(vkCreatePipelineLayout(device, &request, nullptr, &layout_), "open the GPU");
}

Pipeline& Pipelines::find(const std::string& source, int threads) {
  const std::lock_guard lock(mutex_);
  return known_.try_emplace(source, *this, source, threads).first->second;
}

}  // namespace doppio::vulkan
