#include "quantize/merge.h"

#include "models/adapters/adapter.h"

namespace doppio::quantize {
namespace {

EncodedTensor with_update(const EncodedTensor& base, const nn::Update& update) {
  const int64_t length = base.shape[1];
  const auto fill = [base, update, length](int64_t begin, int64_t end, std::byte* target) {
    const int64_t rank = update.down.shape()[0];
    auto* row = reinterpret_cast<float*>(target);
    base.decode_rows(begin, end, row);
    for (int64_t index = begin; index < end; ++index, row += length) {
      for (int64_t inner = 0; inner < rank; ++inner) {
        const float factor = update.scale * update.up.data<float>()[index * rank + inner];
        const float* down = update.down.data<float>() + inner * length;
        for (int64_t column = 0; column < length; ++column) row[column] += factor * down[column];
      }
    }
  };
  return {Encoding::kF32, base.shape,
          Tensor::deferred(base.shape[0], row_bytes(Encoding::kF32, length), {base.bytes}, fill)};
}

}  // namespace

void merge_adapter(models::CheckpointIndex& index, const std::string& folder) {
  models::Checkpoint whole = index.header;
  for (const auto& [name, pending] : index.tensors) whole.tensors[name] = pending.read();

  for (auto& [matrix, update] : models::read_adapter(whole, folder).updates) {
    // A matrix may have a factor of its own, which must not apply to the update.
    if (const auto factor = index.tensors.find(matrix + ".scale"); factor != index.tensors.end())
      update.scale /= factor->second.read().to_float32().to_floats().at(0);
    models::PendingTensor& weight = index.tensors.at(matrix + ".weight");
    weight.read = [read = weight.read, added = update] { return with_update(read(), added); };
  }
}

}  // namespace doppio::quantize
