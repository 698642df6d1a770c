// Fuzzes the readers of importance matrices.
#include "quantize/importance.h"

#include "attempt.h"
#include "scratch_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("imatrix");
  attempt([&] {
    const doppio::quantize::Importance importance(file.holding(data, size));
    for (const float mean : importance.of("blk.0.ffn_up_exps.weight", {2, 3, 4})) {
      if (!(mean >= 0)) std::abort();
    }
  });
  return 0;
}
