// The module's list of devices, and its embedded code.
#include <dlfcn.h>

#include <set>
#include <sstream>

#include "../gpu/gpu_test.h"
#include "core/file.h"

namespace doppio::agreement {
namespace {

TEST(CudaModule, AMalformedDeviceIsRejected) {
  for (const char* device : {"cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999"}) {
    EXPECT_MENTIONS(message_of(Fault::kInvalidArgument, [&] { module().create({.device = device}); }),
                    "is not a device");
  }
}

TEST(CudaModule, WithoutAGpuItSaysWhy) {
  const DeviceInfo device = module().list_devices().front();
  if (device.is_available) GTEST_SKIP() << "there is a GPU";
  EXPECT_MENTIONS(device.description, "driver");
  EXPECT_EQ(message_of(Fault::kDevice, [] { module().create({.device = "cuda"}); }), device.description);
}

template <typename T>
T read_at(std::string_view bytes, size_t offset) {
  T value = {};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

// What a fatbin holds, such as "9.0a" and "9.0 PTX". It is a header of 16 bytes, and then entries.
std::multiset<std::string> code_in(std::string_view fatbin) {
  constexpr uint16_t kPtx = 1;
  constexpr uint64_t kThisChipOnly = 1 << 20;
  constexpr uint64_t kThisFamilyOnly = 1 << 21;
  std::multiset<std::string> code;
  for (std::string_view rest = fatbin.substr(16, read_at<uint64_t>(fatbin, 8)); !rest.empty();) {
    const auto number = read_at<uint32_t>(rest, 28);
    const auto flags = read_at<uint64_t>(rest, 40);
    const char* suffix = (flags & kThisChipOnly) != 0 ? "a" : (flags & kThisFamilyOnly) != 0 ? "f" : "";
    code.insert(text("{}.{}{}{}", number / 10, number % 10, suffix,
                     read_at<uint16_t>(rest, 0) == kPtx ? " PTX" : ""));
    rest = rest.substr(read_at<uint32_t>(rest, 4) + read_at<uint64_t>(rest, 8));
  }
  return code;
}

TEST(CudaModule, HoldsExactlyTheRequestedCode) {
  std::multiset<std::string> requested;
  std::istringstream words(DOPPIO_CUDA_ARCHS);
  for (std::string word; words >> word;) {
    const std::string number = word.substr(0, word.find('+'));
    requested.insert(number == "9.0" ? "9.0a" : number);
    if (number != word) requested.insert(number + " PTX");
  }

  Dl_info library = {};
  ASSERT_NE(dladdr(&module(), &library), 0);
  const auto file = MappedFile::open(library.dli_fname);
  const std::string_view bytes = characters_of(file->bytes());

  constexpr std::string_view kMagic = "\x50\xed\x55\xba";
  constexpr uint32_t kVersionAndHeaderSize = 0x100001;
  int fatbins = 0;
  for (size_t start = bytes.find(kMagic); start != bytes.npos; start = bytes.find(kMagic, start + 1)) {
    if (read_at<uint32_t>(bytes, start + kMagic.size()) != kVersionAndHeaderSize) continue;
    EXPECT_EQ(code_in(bytes.substr(start)), requested);
    ++fatbins;
  }
  EXPECT_EQ(fatbins == 0, DOPPIO_CUDA_USES_PTX);
  if (fatbins == 0) {
    EXPECT_NE(bytes.find("\n.target sm_80\n"), bytes.npos);
  }
}

}  // namespace
}  // namespace doppio::agreement
