/* Preloaded, it makes lavapipe look like another device, or fail. Each variable is off unless it is set:
 *
 *   MOCK_DISCRETE      it is a discrete GPU
 *   MOCK_MOST_BLOCKS   the most workgroups in a dispatch
 *   MOCK_LOST_AFTER    the device is lost at this dispatch
 *   MOCK_LOG           kernels do not run, and each dispatch and submission is a line of this file
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan_core.h>

/* The module is loaded locally, so RTLD_NEXT would not find its loader. */
#define REAL(name) ((PFN_##name)dlsym(dlopen("libvulkan.so.1", RTLD_NOW), #name))

static long dispatches;

static long setting(const char* name) { return getenv(name) != NULL ? strtol(getenv(name), NULL, 10) : 0; }

static int log_line(const char* word, uint32_t count) {
  FILE* file = getenv("MOCK_LOG") != NULL ? fopen(getenv("MOCK_LOG"), "a") : NULL;
  return file != NULL && fprintf(file, "%s %u\n", word, count) > 0 && fclose(file) == 0;
}

static void disguise(VkPhysicalDeviceProperties* properties) {
  if (setting("MOCK_DISCRETE")) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (setting("MOCK_MOST_BLOCKS"))
    properties->limits.maxComputeWorkGroupCount[0] = setting("MOCK_MOST_BLOCKS");
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  disguise(properties);
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  REAL(vkGetPhysicalDeviceProperties2)(device, properties);
  disguise(&properties->properties);
}

void vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  if (setting("MOCK_MOST_BLOCKS") && x > setting("MOCK_MOST_BLOCKS")) abort();
  ++dispatches;
  if (!log_line("dispatch", x)) REAL(vkCmdDispatch)(commands, x, y, z);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* submissions, VkFence fence) {
  if (setting("MOCK_LOST_AFTER") && dispatches >= setting("MOCK_LOST_AFTER")) return VK_ERROR_DEVICE_LOST;
  log_line("submit", submissions->commandBufferCount);
  return REAL(vkQueueSubmit)(queue, count, submissions, fence);
}
