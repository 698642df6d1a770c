// Fuzzes the reader of ONNX value files, which may be a tensor, a sequence, a map or an optional.
#include "results.h"
#include "scratch_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("value.pb");
  const char* path = file.holding(data, size);
  for (const doppio_dtype dtype : {DOPPIO_FLOAT32, DOPPIO_SEQUENCE, DOPPIO_MAP}) {
    for (const int is_optional : {0, 1}) {
      const doppio_port port = {"value", dtype, -1, nullptr, nullptr, is_optional, "any"};
      doppio_tensor* tensor = nullptr;
      if (succeeded(doppio_tensor_load(path, &port, &tensor))) read_and_release(tensor);
    }
  }
  return 0;
}
