// Fuzzes the reader of NumPy files.
#include "results.h"
#include "scratch_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("tensor.npy");
  const doppio_tensor_options options = {sizeof options, nullptr, 1 << 24, 0};
  doppio_tensor* tensor = nullptr;
  if (succeeded(doppio_tensor_load_with(file.holding(data, size), &options, &tensor)))
    read_and_release(tensor);
  return 0;
}
