#include "quantize/while_loading.h"

#include "quantize/blocks.h"

namespace doppio::quantize {

void round_matrices(models::Checkpoint& checkpoint, const Threads& threads) {
  for (auto& entry : checkpoint.tensors) {
    EncodedTensor& matrix = entry.second;
    const int64_t length = matrix.shape.back();
    if (matrix.shape.size() != 2 || length % info_of(Encoding::kQ8_0).block_size != 0 ||
        entry.first.find("position") != std::string::npos) {
      continue;
    }
    const Tensor rounded =
        Tensor::allocate(DType::kUint8, {matrix.shape[0], row_bytes(Encoding::kQ8_0, length)});
    threads.for_ranges(matrix.shape[0], length, [&](int64_t begin, int64_t end) {
      std::vector<float> row(length);
      for (int64_t index = begin; index < end; ++index) {
        matrix.decode_rows(index, index + 1, row.data());
        round_to_q8_0(row.data(), length, rounded.bytes() + index * rounded.shape()[1]);
      }
    });
    matrix.bytes.drop_pages();
    matrix = {Encoding::kQ8_0, matrix.shape, rounded};
  }
}

}  // namespace doppio::quantize
