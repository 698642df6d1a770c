// Fuzzes the reader of data: URLs.
#include "formats/data_url.h"

#include <cstdint>
#include <cstdlib>

#include "core/error.h"
#include "formats/base64.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (doppio::read_data_url("data:;base64," + doppio::to_base64(input)) != input) std::abort();
  try {
    doppio::read_data_url(input);
  } catch (const doppio::Error& error) {
    if (error.fault() != doppio::Fault::kInvalidArgument) throw;
  }
  return 0;
}
