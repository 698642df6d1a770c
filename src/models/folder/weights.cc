// safetensors' tensors under GGUF's names, and in its layouts.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

using safetensors::Entry;

Encoding encoding_of(DType dtype) {
  if (dtype == DType::kFloat32) return Encoding::kF32;
  if (dtype == DType::kFloat16) return Encoding::kF16;
  if (dtype == DType::kBfloat16) return Encoding::kBf16;
  if (dtype == DType::kFloat8E4m3fn) return Encoding::kF8E4m3;
  fail(Fault::kUnsupported, "weights of type {} are not supported", name_of(dtype));
}

PendingTensor convert_packed(const Entry& entry, const Entry& scale_entry, Ternary ternary) {
  if (entry.dtype != DType::kUint8 || entry.shape.size() != 2 || scale_entry.shape != Shape{1}) {
    fail(Fault::kUnsupported, "a packed matrix must be uint8 with one scale, but is {} with {}",
         describe(entry.dtype, entry.shape), describe(scale_entry.dtype, scale_entry.shape));
  }
  const float stored = view_of(scale_entry).to_float32().to_floats()[0];
  const float scale = ternary == Ternary::kOverScale ? 1 / stored : stored;
  if (!std::isfinite(scale)) fail(Fault::kInvalidFile, "its scale cannot be {}", stored);
  return {{4 * entry.shape[0], entry.shape[1]}, [=] { return unpack_ternary(entry, scale); }};
}

PendingTensor convert_plain(const Entry& entry, const std::string& name, const Storage& storage,
                            const Layout& layout) {
  const EncodedTensor view = view_of(entry);
  if (entry.shape.size() == 1) {
    const bool adds_one = storage.norms_omit_one && name.find("norm") != std::string::npos &&
                          name.ends_with(".weight") && !name.ends_with("ssm_norm.weight") &&
                          !(storage.has_whole_final_norm && name == "output_norm.weight");
    return {entry.shape, [=] {
              std::vector<float> numbers = view.to_float32().to_floats();
              for (float& number : numbers) number = adds_one ? number + 1 : number;
              return encode_floats(numbers, view.shape);
            }};
  }
  if (name.starts_with("blk.") && storage.is_transposed) {
    return {{entry.shape[1], entry.shape[0]}, [=] { return view.transposed(); }};
  }
  if (name.starts_with("blk.") && layout.ternary == Ternary::kToRound) {
    return {entry.shape, [=] { return round_to_ternary(view); }};
  }
  return {view.shape, [=] { return view; }};
}

PendingTensor convert_tensor(Entry entry, const Entry* scale, const std::string& name, const Family& family,
                             const Layout& layout) {
  const bool has_gguf_names = family.convert != nullptr;
  const bool is_short_convolution = has_gguf_names && name.find("conv") != std::string::npos;
  if (is_short_convolution && entry.shape.size() == 3 && entry.shape[1] == 1)
    entry.shape = {entry.shape[0], entry.shape[2]};
  if (family.storage.has_matrices_by_head && entry.shape.size() == 3)
    entry.shape = {entry.shape[0] * entry.shape[1], entry.shape[2]};
  if (entry.shape.empty() && name.ends_with(".scale")) entry.shape = {1};
  const size_t most_axes = name.ends_with("_exps.weight") ? 3 : 2;
  const bool is_odd = has_gguf_names && (entry.shape.empty() || entry.shape.size() > most_axes);
  if (is_odd || entry.bytes.size() == 0) {
    fail(Fault::kInvalidFile, "expected a vector or a matrix, found {}", describe(entry.dtype, entry.shape));
  }
  return scale != nullptr ? convert_packed(entry, *scale, layout.ternary)
                          : convert_plain(entry, name, family.storage, layout);
}

PendingTensor in_gguf_order(const PendingTensor& tensor, const std::string& name, const Family& family,
                            const Layout& layout) {
  if (!has_interleaved_rows(name, family)) return tensor;
  if (tensor.shape[0] % layout.head_size != 0) {
    fail(Fault::kInvalidFile, "its {} rows are not whole heads of {}", tensor.shape[0], layout.head_size);
  }
  Integers order(tensor.shape[0]);
  for (int64_t row = 0; row < std::ssize(order); ++row) order[row] = source_of_row(row, layout.head_size);
  return select_rows(tensor, std::move(order));
}

// transformers would leave the bias out, though the model was trained with it.
void expect_place_for_bias(const std::string& name, const Layout& layout) {
  if (name.ends_with(".bias") && !layout.allows_bias(name)) {
    fail(Fault::kInvalidFile,
         "config.json gives the model no such bias; see attention_bias and mlp_bias there");
  }
}

bool are_equal(const EncodedTensor& left, const EncodedTensor& right) {
  const bool is_same = left.encoding == right.encoding && left.shape == right.shape &&
                       left.scale == right.scale &&
                       std::memcmp(left.bytes.bytes(), right.bytes.bytes(), left.bytes.byte_count()) == 0;
  left.bytes.drop_pages();
  right.bytes.drop_pages();
  return is_same;
}

// A file may keep a tied matrix under either name, or both. If the two differ, transformers does not tie
// them.
void tie_embeddings(std::map<std::string, PendingTensor>& tensors) {
  const auto head = tensors.find("output.weight");
  if (head == tensors.end()) return;
  const auto [embeddings, was_missing] = tensors.try_emplace("token_embd.weight", head->second);
  if (was_missing || are_equal(embeddings->second.read(), head->second.read())) tensors.erase(head);
}

// GGUF marks a layer that has no attention by its count of key heads.
void list_key_heads(const Family& family, const Layout& layout, CheckpointIndex& index) {
  const std::string key = text("{}.attention.head_count_kv", family.architecture);
  Integers counts(layout.layers, index.header.metadata.integer(key));
  for (int64_t layer = 0; layer < layout.layers; ++layer) {
    if (!index.tensors.contains(text("blk.{}.attn_q.weight", layer))) counts[layer] = 0;
  }
  index.header.metadata.set_integers(key, counts);
}

}  // namespace

EncodedTensor view_of(const Entry& entry) {
  const Shape shape = entry.shape.empty() ? Shape{1} : entry.shape;
  const int64_t rows = element_count(shape) / shape.back();
  return {encoding_of(entry.dtype), shape, entry.bytes.reshaped({rows, entry.bytes.size() / rows})};
}

EncodedTensor encode_floats(const std::vector<float>& numbers, Shape shape) {
  const int64_t length = shape.back();
  const Tensor bytes =
      Tensor::allocate(DType::kUint8, {std::ssize(numbers) / length, row_bytes(Encoding::kF32, length)});
  std::memcpy(bytes.bytes(), numbers.data(), bytes.byte_count());
  return {Encoding::kF32, std::move(shape), bytes};
}

void convert_weights(hub::Folder& folder, const Family& family, Layout& layout, CheckpointIndex& index) {
  const bool is_packed = layout.ternary == Ternary::kTimesScale || layout.ternary == Ternary::kOverScale;
  const auto add = [&](const std::string& original,
                       FunctionRef<std::optional<PendingTensor>(const std::string&)> convert) {
    within(text("tensor \"{}\"", original), [&] {
      std::optional<std::string> name = rename(original, family, layout.layers, layout.skipped_layers);
      if (!name && layout.keeps_draft_head) name = rename_in_draft_head(original, family, layout.layers);
      index.header.has_image_encoder |= original.find("vision_tower.") != std::string::npos ||
                                        original.find("visual.") != std::string::npos;
      if (!name) return;
      expect_place_for_bias(*name, layout);
      if (index.tensors.contains(*name)) fail(Fault::kInvalidFile, "another tensor is {} too", *name);
      if (const auto tensor = convert(*name))
        index.tensors[*name] = in_gguf_order(*tensor, *name, family, layout);
    });
  };

  safetensors::Entries entries = folder.weights();
  if (layout.ternary == Ternary::kNo) {
    for (const auto& entry : layout.quantization.take_matrices(entries)) {
      add(entry.first, [&](const std::string&) {
        return PendingTensor{entry.second.shape, [matrix = entry.second] { return matrix; }};
      });
    }
  }
  for (const auto& entry : entries) {
    if (is_packed && entry.first.ends_with(".weight_scale")) continue;
    const auto scale = is_packed ? entries.find(entry.first + "_scale") : entries.end();
    add(entry.first, [&](const std::string& name) -> std::optional<PendingTensor> {
      const Entry& stored = entry.second;
      if (family.decoder != nullptr && stored.dtype == DType::kInt64 && stored.shape.size() == 1) {
        // GGUF keeps a list of integers as a key.
        index.header.metadata.set(text("{}.{}", family.architecture, name),
                                  stored.bytes.reinterpreted(stored.dtype, stored.shape).clone());
        return std::nullopt;
      }
      return convert_tensor(entry.second, scale == entries.end() ? nullptr : &scale->second, name, family,
                            layout);
    });
  }

  if (family.convert == nullptr) return;
  if (layout.keeps_draft_head) {
    index.header.metadata.set_integer(text("{}.block_count", family.architecture), layout.layers + 1);
    index.header.metadata.set_integer(text("{}.nextn_predict_layers", family.architecture), 1);
  }
  if (layout.lists_key_heads) list_key_heads(family, layout, index);
  if (layout.is_tied) tie_embeddings(index.tensors);
  const auto embeddings = index.tensors.find("token_embd.weight");
  if (embeddings == index.tensors.end()) fail(Fault::kInvalidFile, "the token embeddings are missing");
  layout.tokens.rows = embeddings->second.shape[0];
  index.header.metadata.set_integer(text("{}.vocab_size", family.architecture), layout.tokens.rows);
}

}  // namespace doppio::models
