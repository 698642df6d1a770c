#include "quantize/trained.h"

#include "formats/gguf/writer.h"
#include "models/folder/tensors.h"
#include "quantize/blocks.h"

namespace doppio::quantize {
namespace {

// llama.cpp reads the first. Rows that are not whole blocks of either hold their three values in float16.
Encoding packing_of(int64_t row_length) {
  for (const Encoding encoding : {Encoding::kTq2_0, Encoding::kTernary1}) {
    if (row_length % info_of(encoding).block_size == 0) return encoding;
  }
  return Encoding::kF16;
}

void append_rows(gguf::Writer& writer, const gguf::Slot& slot, const Tensor& weights) {
  const int64_t length = slot.shape.back();
  const Encoder encoder(slot.encoding);
  std::vector<std::byte> bytes(slot.byte_count());
  for (int64_t row = 0; row < weights.size() / length; ++row)
    encoder.encode(std::span(weights.data<float>() + row * length, length), {},
                   &bytes[row * row_bytes(slot.encoding, length)]);
  writer.append(bytes);
}

}  // namespace

void write_trained_model(const std::string& path, const models::Checkpoint& checkpoint,
                         const std::map<std::string, models::Parameter>& parameters,
                         FunctionRef<Tensor(const std::string& name)> value_of) {
  const bool is_packed =
      std::ranges::any_of(parameters, [](const auto& entry) { return entry.second.is_ternary; });
  std::vector<gguf::Slot> slots;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const auto found = parameters.find(name);
    if (found == parameters.end() && name.ends_with("scale")) continue;  // It is in its matrix now.
    const models::Parameter parameter = found != parameters.end() ? found->second : models::Parameter();
    slots.push_back({name, tensor.shape,
                     parameter.is_ternary               ? packing_of(tensor.shape.back())
                     : parameter.is_matrix && is_packed ? Encoding::kF16
                                                        : Encoding::kF32});
  }

  gguf::Metadata keys = checkpoint.metadata;
  keys.erase("general.file_type");
  gguf::Writer writer(path, keys, slots);
  for (const gguf::Slot& slot : slots) {
    const auto found = parameters.find(slot.name);
    Tensor weights =
        found != parameters.end() ? value_of(slot.name) : checkpoint.tensors.at(slot.name).to_float32();
    if (found != parameters.end() && found->second.is_ternary)
      weights = models::round_to_ternary(models::encode_floats(weights.to_floats(), slot.shape)).to_float32();
    append_rows(writer, slot, weights);
  }
  writer.commit();
}

}  // namespace doppio::quantize
