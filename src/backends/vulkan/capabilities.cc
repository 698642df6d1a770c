#include "backends/vulkan/capabilities.h"

#include <bit>
#include <set>

#include "backends/vulkan/compiler.h"

namespace doppio::vulkan {
namespace {

// What the kernels are written for.
constexpr int kLeastThreads = 256;
constexpr int kLeastSharedBytes = 32768;
constexpr int kLeastSubgroup = 4;
constexpr int kLargestSubgroup = 64;

constexpr uint32_t kIntel = 0x8086;

// Calls one of Vulkan's functions that fill a list.
template <typename Item, typename Query>
std::vector<Item> listed(Query query, Item blank = {}) {
  uint32_t count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count, blank);
  query(&count, items.data());
  items.resize(count);
  return items;
}

template <typename Head, typename Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

// DOPPIO_VULKAN_DISABLE lists features to leave unused, for a driver that has them wrong.
bool is_disabled(std::string_view feature) {
  constexpr std::string_view kFeatures[] = {"dots", "float16", "matrices", "sharing"};
  const char* variable = std::getenv("DOPPIO_VULKAN_DISABLE");
  bool is_listed = false;
  for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    if (std::ranges::count(kFeatures, word) == 0)
      reject("DOPPIO_VULKAN_DISABLE may list dots, float16, matrices and sharing, but not \"{:.80}\"", word);
    is_listed |= word == feature;
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));
  }
  return is_listed;
}

// The same structures ask for features and turn them on.
struct Features {
  explicit Features(const std::vector<const char*>& extensions) {
    chain(all, version_1_1);
    chain(all, version_1_2);
    for (const std::string_view extension : extensions) {
      if (extension == VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) chain(all, subgroups);
      if (extension == VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) chain(all, dots);
#ifdef VK_KHR_cooperative_matrix
      if (extension == VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) chain(all, matrices);
#endif
    }
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceFeatures2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features version_1_1 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features version_1_2 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
#ifdef VK_KHR_cooperative_matrix
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
#endif
};

class Inspector {
 public:
  Inspector(VkInstance instance, VkPhysicalDevice physical) : instance_(instance), found_{physical} {}

  Capabilities inspect() && {
    vkGetPhysicalDeviceProperties(found_.physical, &properties_.properties);
    found_.description = device().deviceName;
    found_.kind = device().deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? DeviceInfo::kDiscrete
                  : device().deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? DeviceInfo::kProcessor
                                                                              : DeviceInfo::kIntegrated;
    require(device().apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");
    if (!found_.lack.empty()) return std::move(found_);

    read_properties();
    Features features(found_.extensions);
    vkGetPhysicalDeviceFeatures2(found_.physical, &features.all);
    find_queue();
    find_threads(features);
    find_memory(features);
    find_arithmetic(features);
    return std::move(found_);
  }

 private:
  const VkPhysicalDeviceProperties& device() const { return properties_.properties; }

  void require(bool has, const char* what) {
    if (!has) found_.lack += text("{} {}", found_.lack.empty() ? "it lacks" : ",", what);
  }

  bool use(const char* extension) {
    if (extensions_.contains(extension)) found_.extensions.push_back(extension);
    return extensions_.contains(extension);
  }

  void read_properties() {
    const auto query = [&](auto... list) {
      vkEnumerateDeviceExtensionProperties(found_.physical, nullptr, list...);
    };
    for (const auto& extension : listed<VkExtensionProperties>(query))
      extensions_.insert(extension.extensionName);
    chain(properties_, version_1_1_);
    chain(properties_, version_1_2_);
    if (use(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) chain(properties_, subgroups_);
    if (use(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) chain(properties_, dots_);
    if (extensions_.contains(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) chain(properties_, buffers_);
    if (extensions_.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) chain(properties_, nvidia_);
    if (extensions_.contains(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) chain(properties_, amd_);
    found_.reports_budget = use(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    use("VK_KHR_portability_subset");
#ifdef VK_KHR_cooperative_matrix
    use(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
#endif
    vkGetPhysicalDeviceProperties2(found_.physical, &properties_);
    found_.description += text(" ({} {})", version_1_2_.driverName, version_1_2_.driverInfo);
  }

  // One that does not draw leaves the desktop its own.
  void find_queue() {
    const auto families = listed<VkQueueFamilyProperties>(
        [&](auto... list) { vkGetPhysicalDeviceQueueFamilyProperties(found_.physical, list...); });
    const auto merit = [](const VkQueueFamilyProperties& family) {
      return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0    ? 0
             : (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0 ? 1
                                                                : 2;
    };
    const auto best = std::ranges::max_element(families, {}, merit);
    require(best != families.end() && merit(*best) > 0, "a compute queue");
    found_.queue_family = static_cast<uint32_t>(best - families.begin());
  }

  void find_threads(const Features& features) {
    // Where there is a choice, a narrow subgroup has more registers for each thread.
    constexpr uint32_t kPreferredSubgroup = 16;
    constexpr uint32_t kMostThreads = 1024;
    constexpr VkSubgroupFeatureFlags kOperations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const VkPhysicalDeviceLimits& limits = device().limits;
    uint32_t size = version_1_1_.subgroupSize;
    uint32_t threads =
        std::min({kMostThreads, limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]});
    found_.fills_subgroups = features.subgroups.computeFullSubgroups != 0;
    found_.chooses_subgroup_size = features.subgroups.subgroupSizeControl != 0 &&
                                   subgroups_.minSubgroupSize < subgroups_.maxSubgroupSize &&
                                   (subgroups_.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
    if (found_.chooses_subgroup_size) {
      size = std::clamp(kPreferredSubgroup, subgroups_.minSubgroupSize, subgroups_.maxSubgroupSize);
      threads = static_cast<uint32_t>(
          std::min<uint64_t>(threads, uint64_t{size} * subgroups_.maxComputeWorkgroupSubgroups));
    }
    found_.subgroup_size = static_cast<int>(size);
    found_.most_threads = static_cast<int>(std::bit_floor(threads));
    found_.shared_bytes = static_cast<int>(limits.maxComputeSharedMemorySize);
    found_.most_blocks = limits.maxComputeWorkGroupCount[0];
    found_.push_bytes = std::min(limits.maxPushConstantsSize, 256U);
    found_.units = static_cast<int>(std::max(nvidia_.shaderSMCount, amd_.activeComputeUnitCount));
    if (found_.units == 0) found_.units = found_.kind == DeviceInfo::kDiscrete ? 32 : 8;

    require((version_1_1_.subgroupSupportedOperations & kOperations) == kOperations, "subgroup arithmetic");
    require(size >= kLeastSubgroup && size <= kLargestSubgroup, "subgroups of 4 to 64");
    require(found_.most_threads >= kLeastThreads, "workgroups of 256");
    require(found_.shared_bytes >= kLeastSharedBytes, "32 KiB of shared memory");
  }

  void find_memory(const Features& features) {
    vkGetPhysicalDeviceMemoryProperties(found_.physical, &found_.memory);
    const std::span heaps(found_.memory.memoryHeaps, found_.memory.memoryHeapCount);
    const auto own_bytes = [](const VkMemoryHeap& heap) {
      return (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ? heap.size : 0;
    };
    found_.heap = static_cast<uint32_t>(std::ranges::max_element(heaps, {}, own_bytes) - heaps.begin());
    found_.largest_buffer = std::min(version_1_1_.maxMemoryAllocationSize, buffers_.maxBufferSize);

    constexpr VkMemoryPropertyFlags kMappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const auto is_mappable = [&](const VkMemoryType& type) {
      return type.heapIndex == found_.heap && (type.propertyFlags & kMappable) == kMappable;
    };
    found_.shares_memory =
        !is_disabled("sharing") && found_.kind != DeviceInfo::kDiscrete &&
        std::ranges::any_of(std::span(found_.memory.memoryTypes, found_.memory.memoryTypeCount), is_mappable);

    require(features.version_1_2.bufferDeviceAddress != 0, "buffer addresses");
    require(features.all.features.shaderInt64 != 0, "64-bit integers");
    require(features.version_1_1.storageBuffer16BitAccess != 0 &&
                features.version_1_2.storageBuffer8BitAccess != 0 && features.all.features.shaderInt16 != 0 &&
                features.version_1_2.shaderInt8 != 0,
            "8- and 16-bit integers");
  }

  void find_arithmetic(const Features& features) {
    // A software renderer takes every path that it can, since it is there to test them.
    const bool has_fast_dots =
        dots_.integerDotProduct4x8BitPackedSignedAccelerated != 0 || found_.kind == DeviceInfo::kProcessor;
    found_.keeps_nans = version_1_2_.shaderSignedZeroInfNanPreserveFloat32 != 0;
    found_.has_float16 = features.version_1_2.shaderFloat16 != 0 && !is_disabled("float16");
    found_.has_dots = features.dots.shaderIntegerDotProduct != 0 && has_fast_dots && !is_disabled("dots");
    if (found_.has_float16 && found_.fills_subgroups &&
        features.version_1_2.vulkanMemoryModelDeviceScope != 0 && !is_disabled("matrices") &&
        trusts_matrices())
      find_matrices(features);
  }

  // By llama.cpp's reports, AMD's own drivers offer them on GPUs that have none, and can crash when asked for
  // the shapes. Intel's before Xe2, which are those that allow subgroups of 8, are slower with them.
  bool trusts_matrices() const {
    return version_1_2_.driverID != VK_DRIVER_ID_AMD_PROPRIETARY &&
           version_1_2_.driverID != VK_DRIVER_ID_AMD_OPEN_SOURCE &&
           (device().vendorID != kIntel || subgroups_.minSubgroupSize > 8);
  }

  void find_matrices([[maybe_unused]] const Features& features) {
#ifdef VK_KHR_cooperative_matrix
    if (features.matrices.cooperativeMatrix == 0 || !can_compile_matrices()) return;
    const auto query = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        vkGetInstanceProcAddr(instance_, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    const auto is_usual = [](uint32_t size) { return size == 8 || size == 16; };
    MatrixShape& best = found_.matrix;
    for (const auto& offer :
         listed<VkCooperativeMatrixPropertiesKHR>([&](auto... list) { query(found_.physical, list...); },
                                                  {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
      const MatrixShape shape = {static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                                 static_cast<int>(offer.KSize)};
      if (offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && offer.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
          offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
          offer.scope == VK_SCOPE_SUBGROUP_KHR && is_usual(offer.MSize) && is_usual(offer.NSize) &&
          is_usual(offer.KSize) &&
          shape.rows * shape.columns * shape.depth > best.rows * best.columns * best.depth)
        best = shape;
    }
#endif
  }

  [[maybe_unused]] VkInstance instance_;
  Capabilities found_;
  std::set<std::string, std::less<>> extensions_;
  VkPhysicalDeviceProperties2 properties_ = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties version_1_1_ = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties version_1_2_ = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups_ = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dots_ = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffers_ = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES, nullptr, UINT64_MAX};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_ = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd_ = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
};

std::vector<Capabilities> inspect_devices() {
  constexpr const char* kNoDevice = "no Vulkan device was found: is the GPU's Vulkan driver installed?";
  is_disabled("");  // So that a mistake in the variable shows, whatever the devices.
  const VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "doppio", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo request = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                        .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&request, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail(Fault::kDevice, "{}", kNoDevice);
  check(result, "start");

  std::vector<Capabilities> devices;
  for (VkPhysicalDevice physical :
       listed<VkPhysicalDevice>([&](auto... list) { vkEnumeratePhysicalDevices(instance, list...); }))
    devices.push_back(Inspector(instance, physical).inspect());
  if (devices.empty()) {
    vkDestroyInstance(instance, nullptr);
    fail(Fault::kDevice, "{}", kNoDevice);
  }
  std::ranges::stable_sort(devices, std::greater(), &Capabilities::kind);
  return devices;
}

}  // namespace

void check(VkResult result, const char* action) {
  switch (result) {
    case VK_SUCCESS:
      return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      fail(Fault::kLimit, "Vulkan could not {}: the GPU is out of memory", action);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(Fault::kLimit, "Vulkan could not {}: the host is out of memory", action);
    case VK_ERROR_DEVICE_LOST:
      fail(Fault::kDevice,
           "Vulkan could not {}: the GPU was reset or removed, so the program must be restarted", action);
    default:
      fail(Fault::kDevice, "Vulkan could not {}: error {}", action, static_cast<int>(result));
  }
}

double Capabilities::work_limit() const {
  const double limit = kind == DeviceInfo::kDiscrete ? 0x1p36 : 0x1p33;
  return has_matrices() ? 8 * limit : limit;
}

std::string Capabilities::features() const {
  return text("subgroups of {}{}{}{}{}", subgroup_size, has_float16 ? ", float16" : "",
              has_dots ? ", dots" : "", has_matrices() ? ", matrices" : "", shares_memory ? ", sharing" : "");
}

VkDevice Capabilities::create_device() const {
  Features features(extensions);
  features.all.features.shaderInt64 = features.all.features.shaderInt16 = VK_TRUE;
  features.version_1_1.storageBuffer16BitAccess = VK_TRUE;
  features.version_1_2.bufferDeviceAddress = features.version_1_2.storageBuffer8BitAccess = VK_TRUE;
  features.version_1_2.shaderInt8 = VK_TRUE;
  features.version_1_2.shaderFloat16 = VkBool32{has_float16};
  features.version_1_2.vulkanMemoryModel = VkBool32{has_matrices()};
  features.version_1_2.vulkanMemoryModelDeviceScope = VkBool32{has_matrices()};
  features.subgroups.computeFullSubgroups = VkBool32{fills_subgroups};
  features.subgroups.subgroupSizeControl = VkBool32{chooses_subgroup_size};
  features.dots.shaderIntegerDotProduct = VkBool32{has_dots};
#ifdef VK_KHR_cooperative_matrix
  features.matrices.cooperativeMatrix = VkBool32{has_matrices()};
#endif

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo request = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                      .pNext = &features.all,
                                      .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue,
                                      .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(vkCreateDevice(physical, &request, nullptr, &device), "open the GPU");
  return device;
}

// The instance stays: at exit, a driver may be gone before a destructor could run.
const std::vector<Capabilities>& find_devices() {
  static const auto& devices = *new std::vector(inspect_devices());
  return devices;
}

}  // namespace doppio::vulkan
