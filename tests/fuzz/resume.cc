// Fuzzes the reader of training's checkpoints, for the weights of tests/release's classifier.
#include "attempt.h"
#include "scratch_file.h"
#include "train/checkpoint.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace doppio;
  static const ScratchFile file("model.checkpoint");
  const train::State state = {{"weight.bias", Tensor::zeros(DType::kFloat32, {5})},
                              {"first_moment.head", Tensor::zeros(DType::kFloat32, {64, 5})}};
  attempt([&] { train::load_checkpoint(file.holding(data, size), {{"seed", "0"}}, state); });
  return 0;
}
