// Fuzzes the reader of NumPy files.
#include "results.h"
#include "scratch_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("tensor.npy");
  doppio_tensor* tensor = nullptr;
  if (succeeded(doppio_tensor_load(file.holding(data, size), nullptr, &tensor))) read_and_release(tensor);
  return 0;
}
