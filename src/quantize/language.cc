#include "quantize/language.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/threads.h"
#include "formats/gguf/writer.h"
#include "models/checkpoint_index.h"
#include "models/decoder_graph.h"
#include "models/folder/rearrangement.h"
#include "quantize/blocks.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::quantize {
namespace {

using gguf::Slot;

constexpr std::array kPlanes = {Encoding::kTernary1, Encoding::kTernary2, Encoding::kTernary3};
constexpr int kNoFileType = -1;

// The matrix that makes the logits, and an embedding that is no more than a table, get more bits than the
// layers where those have few.
struct Recipe {
  std::string_view name;
  Encoding layers;
  Encoding output;
  Encoding embeddings;
  int file_type;  // llama.cpp's number for it.
};

constexpr Recipe kRecipes[] = {
    {"f16", Encoding::kF16, Encoding::kF16, Encoding::kF16, 1},
    {"q8_0", Encoding::kQ8_0, Encoding::kQ8_0, Encoding::kQ8_0, 7},
    {"q6_k", Encoding::kQ6K, Encoding::kQ6K, Encoding::kQ6K, 18},
    {"q4_k", Encoding::kQ4K, Encoding::kQ6K, Encoding::kQ4K, 14},
    {"q4_0", Encoding::kQ4_0, Encoding::kQ6K, Encoding::kQ4_0, 2},
    {"tq2_0", Encoding::kTq2_0, Encoding::kQ6K, Encoding::kQ4K, 37},
    {"adaptive", kPlanes[0], Encoding::kQ6K, Encoding::kQ4K, kNoFileType},
};

const Recipe& find_recipe(const LanguageOptions& options) {
  const auto* recipe = std::ranges::find(kRecipes, options.type, &Recipe::name);
  if (recipe == std::end(kRecipes)) {
    std::string names;
    for (const Recipe& known : kRecipes) names.append(names.empty() ? "" : ", ").append(known.name);
    fail(Fault::kUnsupported, "a language model cannot be quantised to \"{}\"; the types are {}",
         options.type, names);
  }
  if (!(options.bits_per_weight >= 0 && options.largest_error >= 0)) reject("a budget must be positive");
  const int budgets = (options.bits_per_weight > 0 ? 1 : 0) + (options.largest_error > 0 ? 1 : 0);
  if (budgets != (recipe->layers == kPlanes[0] ? 1 : 0)) {
    reject("the type \"adaptive\" takes one budget, of bits or of error, and the other types none");
  }
  return *recipe;
}

// `wanted` or, if rows of this length are not whole blocks of it, a type that is at least as exact.
Encoding fitting(Encoding wanted, int64_t length) {
  if (length % info_of(wanted).block_size == 0) return wanted;
  if (length % info_of(Encoding::kQ8_0).block_size != 0) return Encoding::kF16;
  if (wanted == Encoding::kTq2_0) return Encoding::kQ4_0;
  return wanted == Encoding::kQ4K ? Encoding::kQ5_0 : Encoding::kQ8_0;
}

struct Loss {
  double error_squares = 0;
  double squares = 0;

  void add(const Loss& other) {
    error_squares += other.error_squares;
    squares += other.squares;
  }

  double relative() const { return error_squares == 0 ? 0 : std::sqrt(error_squares / squares); }
};

// Encodes one row, and reads it back to see what was lost.
Loss convert_row(const EncodedTensor& source, int64_t row, Encoding encoding, std::byte* target) {
  const int64_t length = source.shape.back();
  const int64_t size = source.bytes.shape()[1];
  const std::byte* bytes = source.bytes.bytes() + row * size;
  std::vector<float> weights(length);
  decode(source.encoding, bytes, length, weights.data());
  for (float& weight : weights) {
    weight *= source.scale;
    if (!std::isfinite(weight)) fail(Fault::kInvalidFile, "row {} holds {}", row, weight);
  }

  if (encoding == source.encoding) {
    std::copy_n(bytes, size, target);
  } else {
    encode(encoding, weights.data(), length, target);
  }

  std::vector<float> restored(length);
  decode(encoding, target, length, restored.data());
  Loss loss;
  for (int64_t index = 0; index < length; ++index) {
    const double weight = weights[index];
    loss.add({(restored[index] - weight) * (restored[index] - weight), weight * weight});
  }
  // Blocks have float16 scales, and a larger weight's square would overflow the search.
  constexpr double kMostSquares = 1e30;
  if (!std::isfinite(loss.error_squares) || (encoding != Encoding::kF32 && loss.squares > kMostSquares)) {
    reject("row {} has weights too large for {}", row, info_of(encoding).name);
  }
  return loss;
}

class Job {
 public:
  Job(const std::string& path, const LanguageOptions& options)
      : options_(options),
        recipe_(find_recipe(options)),
        index_(models::index_checkpoint(path)),
        threads_(options.threads) {}

  void run(const std::string& output_path) {
    if (index_.tensors.empty()) fail(Fault::kInvalidFile, "there are no tensors");
    if (index_.header.config) models::decoder_family_of(index_.header);
    const PendingFile rehearsal(output_path);  // Choosing planes is slow, so fail before it.
    check_tokenizer();
    models::stack_experts(index_);
    choose_encodings();
    if (options_.largest_error > 0) meet_error_budget();
    if (options_.bits_per_weight > 0) meet_size_budget();

    gguf::Writer writer(output_path, metadata(), slots_);
    for (const Slot& slot : slots_) {
      const double error = convert(slot, 1, [&](Bytes bytes) { writer.append(bytes); });
      options_.progress({fraction(), slot.name.c_str(), info_of(slot.encoding).name,
                         element_count(slot.shape), slot.byte_count(), error});
    }
    writer.commit();
  }

 private:
  void check_tokenizer() const {
    const gguf::Metadata& keys = index_.header.metadata;
    if (!keys.has(tokenizers::keys::kTokens))
      return options_.notice("the model has no tokeniser, so the result has none");
    if (!keys.has(tokenizers::keys::kPipeline)) return;
    tokenizers::Tokenizer::load(index_.header.metadata, options_.notice);
    if (keys.string(tokenizers::keys::kModel) == tokenizers::keys::kByteLevel &&
        keys.string(tokenizers::keys::kFamily) == tokenizers::keys::kNoFamily) {
      options_.notice(
          "GGUF has no name for this pre-tokeniser, so programs other than doppio will split text wrongly");
    }
  }

  gguf::Metadata metadata() const {
    constexpr int kQuantizationVersion = 2;
    gguf::Metadata keys = index_.header.metadata;
    keys.erase("general.file_type");
    if (recipe_.file_type != kNoFileType) keys.set_integer("general.file_type", recipe_.file_type);
    keys.set_integer("general.quantization_version", kQuantizationVersion);
    return keys;
  }

  Encoding wanted_for(const std::string& name, const Shape& shape) const {
    // Routers, short convolutions and norms are small, and llama.cpp takes them only so.
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    const bool stays_exact = has("ffn_gate_inp") || has("conv1d.") || has(".conv.") || has("norm.");
    if (shape.size() < 2 || !name.ends_with(".weight") || stays_exact) return Encoding::kF32;
    if (name == "token_embd.weight" && index_.tensors.contains("output.weight")) return recipe_.embeddings;
    if (name == "token_embd.weight" || name == "output.weight") return recipe_.output;
    return name.starts_with("blk.") ? recipe_.layers : Encoding::kF32;
  }

  void choose_encodings() {
    std::map<std::pair<Encoding, int64_t>, int> misfits;
    for (const auto& [name, tensor] : index_.tensors) {
      const Encoding wanted = wanted_for(name, tensor.shape);
      slots_.push_back({name, tensor.shape, fitting(wanted, tensor.shape.back())});
      if (slots_.back().encoding != wanted) ++misfits[{wanted, tensor.shape.back()}];
      if (slots_.back().encoding == kPlanes[0]) adaptive_.push_back(slots_.size() - 1);
      work_ += element_count(tensor.shape);
    }
    for (const auto& [kind, count] : misfits) {
      const auto [wanted, length] = kind;
      options_.notice(text("{} {} rows of {}, which are not whole {} blocks of {}; using {}", count,
                           count == 1 ? "matrix has" : "matrices have", length,
                           wanted == kPlanes[0] ? "ternary" : info_of(wanted).name,
                           info_of(wanted).block_size, info_of(fitting(wanted, length)).name));
    }
  }

  static int64_t rows_of(const Slot& slot) { return element_count(slot.shape) / slot.shape.back(); }

  double fraction() const { return static_cast<double>(done_) / static_cast<double>(work_); }

  // Converts every `stride`th row, a few megabytes at a time, and returns the relative error.
  double convert(const Slot& slot, int64_t stride, FunctionRef<void(Bytes)> consume) {
    constexpr int64_t kChunkWeights = int64_t{1} << 22;
    const int64_t length = slot.shape.back();
    const int64_t size = row_bytes(slot.encoding, length);
    const int64_t rows = ceil_div(rows_of(slot), stride);
    const int64_t chunk = ceil_div(kChunkWeights, length);
    const EncodedTensor source = index_.tensors.at(slot.name).read();

    Loss total;
    for (int64_t first = 0; first < rows; first += chunk) {
      std::vector<Loss> losses(std::min(chunk, rows - first));
      std::vector<std::byte> bytes(losses.size() * size);
      try {
        threads_.for_each(std::ssize(losses), [&](int64_t row, int) {
          losses[row] = convert_row(source, (first + row) * stride, slot.encoding, &bytes[row * size]);
        });
      } catch (const Error& error) {
        error.rethrow_in(text("tensor \"{}\"", slot.name));
      }
      for (const Loss& loss : losses) total.add(loss);
      source.bytes.drop_pages();
      consume(bytes);
      done_ += std::ssize(losses) * length;
      options_.progress({fraction()});
    }
    return total.relative();
  }

  double error_with(Slot slot, size_t planes, int64_t stride) {
    slot.encoding = kPlanes[planes - 1];
    return convert(slot, stride, [](Bytes) {});
  }

  // Each matrix takes the fewest planes that are good enough.
  void meet_error_budget() {
    for (const size_t number : adaptive_) work_ += std::ssize(kPlanes) * element_count(slots_[number].shape);
    for (const size_t number : adaptive_) {
      Slot& slot = slots_[number];
      const int64_t end = done_ + std::ssize(kPlanes) * element_count(slot.shape);
      size_t planes = 1;
      for (double error = 0; (error = error_with(slot, planes, 1)) > options_.largest_error; ++planes) {
        if (planes < kPlanes.size()) continue;
        reject("tensor \"{}\" has an error of {:.4f} even with three planes, and the budget is {}", slot.name,
               error, options_.largest_error);
      }
      slot.encoding = kPlanes[planes - 1];
      done_ = end;
    }
  }

  // Planes go, one at a time, to where a byte removes the most squared relative error. A sample of the rows
  // is enough to rank the matrices.
  void meet_size_budget() {
    constexpr int64_t kSampleRows = 128;
    const auto stride_of = [](const Slot& slot) { return ceil_div(rows_of(slot), kSampleRows); };
    double spare_bytes = 0;
    for (const size_t number : adaptive_) {
      const Slot& slot = slots_[number];
      spare_bytes += options_.bits_per_weight / 8 * static_cast<double>(element_count(slot.shape));
      spare_bytes -= static_cast<double>(slot.byte_count());
      work_ += std::ssize(kPlanes) * ceil_div(rows_of(slot), stride_of(slot)) * slot.shape.back();
    }
    if (spare_bytes < 0)
      reject("one plane takes 2.25 bits a weight, and the budget is {}", options_.bits_per_weight);

    struct Upgrade {
      Slot* slot;
      size_t planes;
      double bytes;
      double gain;  // For each byte.
    };
    std::vector<Upgrade> upgrades;
    for (const size_t number : adaptive_) {
      Slot& slot = slots_[number];
      const auto bytes = static_cast<double>(slot.byte_count());
      double before = error_with(slot, 1, stride_of(slot));
      for (size_t planes = 2; planes <= kPlanes.size(); ++planes) {
        const double after = error_with(slot, planes, stride_of(slot));
        const bool is_exact = before < kHalfRounding;
        if (!is_exact && after < before)
          upgrades.push_back({&slot, planes, bytes, (before * before - after * after) / bytes});
        before = after;
      }
    }
    std::ranges::stable_sort(upgrades, std::greater(), &Upgrade::gain);
    for (const Upgrade& upgrade : upgrades) {
      if (upgrade.bytes > spare_bytes || upgrade.slot->encoding != kPlanes[upgrade.planes - 2]) continue;
      upgrade.slot->encoding = kPlanes[upgrade.planes - 1];
      spare_bytes -= upgrade.bytes;
    }
  }

  // The error that is left when only a scale had to be rounded to float16.
  static constexpr double kHalfRounding = 5e-4;

  const LanguageOptions& options_;
  const Recipe& recipe_;
  models::CheckpointIndex index_;
  Threads threads_;
  std::vector<Slot> slots_;
  std::vector<size_t> adaptive_;  // The slots whose planes are to be chosen.
  int64_t work_ = 0;              // In weights to convert.
  int64_t done_ = 0;
};

}  // namespace

void quantize_language_model(const std::string& path, const std::string& output_path,
                             const LanguageOptions& options) {
  Job(path, options).run(output_path);
}

}  // namespace doppio::quantize
