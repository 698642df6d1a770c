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
#include "quantize/importance.h"
#include "quantize/merge.h"
#include "quantize/mixes.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::quantize {
namespace {

using gguf::Slot;

constexpr std::array kPlanes = {Encoding::kTernary1, Encoding::kTernary2, Encoding::kTernary3};

const Mix& checked_mix(const LanguageOptions& options) {
  const Mix& mix = find_mix(options.type);
  if (!(options.bits_per_weight >= 0 && options.largest_error >= 0)) reject("a budget must be positive");
  const int budgets = (options.bits_per_weight > 0 ? 1 : 0) + (options.largest_error > 0 ? 1 : 0);
  if (budgets != (mix.usual == kPlanes[0] ? 1 : 0)) {
    reject("the type \"adaptive\" takes one budget, of bits or of error, and the other types none");
  }
  return mix;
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

// Some of a tensor's rows. Deferred ones are made together, since one alone may cost as much as its matrix.
struct Slice {
  Slice(EncodedTensor whole, int64_t begin, int64_t end) : rows(std::move(whole)), first(begin) {
    rows.bytes = rows.bytes.rows(begin, end).transient();
  }

  EncodedTensor rows;
  int64_t first;
};

// Encodes one row, and reads it back to see what was lost.
Loss convert_row(const Slice& slice, int64_t row, std::span<const float> importance, const Encoder& encoder,
                 std::byte* target) {
  const EncodedTensor& source = slice.rows;
  const int64_t own = row - slice.first;
  const Encoding encoding = encoder.info().encoding;
  const int64_t length = source.shape.back();
  std::vector<float> weights(length);
  source.decode_rows(own, own + 1, weights.data());
  // Blocks have float16 scales, and a larger weight's square would overflow the search.
  constexpr float kLargest = 1e15F;
  const auto too_large = [&] { reject("row {} has weights too large for {}", row, encoder.info().name); };
  for (const float weight : weights) {
    if (!std::isfinite(weight)) fail(Fault::kInvalidFile, "row {} holds {}", row, weight);
    if (std::abs(weight) > kLargest && !encoder.info().is_float()) too_large();
  }

  if (encoding == source.encoding && source.scale == 1 && !source.columns) {
    std::copy_n(source.bytes.rows(own, own + 1).bytes(), source.bytes.shape()[1], target);
  } else {
    encoder.encode(weights, importance, target);
  }

  std::vector<float> restored(length);
  decode(encoding, target, length, restored.data());
  Loss loss;
  for (int64_t index = 0; index < length; ++index) {
    const double weight = weights[index];
    loss.add({(restored[index] - weight) * (restored[index] - weight), weight * weight});
  }
  if (!std::isfinite(loss.error_squares)) too_large();
  return loss;
}

class Job {
 public:
  Job(const std::string& path, const LanguageOptions& options)
      : options_(options),
        mix_(checked_mix(options)),
        index_(models::index_checkpoint(path)),
        threads_(options.threads) {}

  void run(const std::string& output_path) {
    if (index_.tensors.empty()) fail(Fault::kInvalidFile, "there are no tensors");
    if (index_.header.config) models::decoder_family_of(index_.header);
    if (options_.importance)
      importance_ = within(*options_.importance, [&] { return Importance(*options_.importance); });
    const PendingFile rehearsal(output_path);  // Choosing planes is slow, so fail before it.
    check_tokenizer();
    if (options_.adapter) merge_adapter(index_, *options_.adapter);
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
    if (mix_.file_type != FileType::kNone)
      keys.set_integer("general.file_type", static_cast<int>(mix_.file_type));
    if (options_.importance) keys.set_integer("quantize.imatrix.entries_count", importance_.size());
    keys.set_integer("general.quantization_version", kQuantizationVersion);
    return keys;
  }

  void choose_encodings() {
    const std::map<std::string, TensorType> types =
        choose_types(mix_, index_, options_.importance.has_value());
    check_importance(types);
    std::map<std::tuple<Encoding, Encoding, int64_t>, int> misfits;
    for (const auto& [name, type] : types) {
      const Shape& shape = index_.tensors.at(name).shape;
      slots_.push_back({name, shape, type.encoding});
      if (type.encoding != type.wanted) ++misfits[{type.wanted, type.encoding, shape.back()}];
      if (type.encoding == kPlanes[0]) adaptive_.push_back(slots_.size() - 1);
      work_ += element_count(shape);
    }
    for (const auto& [kind, count] : misfits) {
      const auto [wanted, used, length] = kind;
      options_.notice(text("{} {} rows of {}, which are not whole {} blocks of {}; using {}", count,
                           count == 1 ? "matrix has" : "matrices have", length,
                           wanted == kPlanes[0] ? "ternary" : info_of(wanted).name,
                           info_of(wanted).block_size, info_of(used).name));
    }
  }

  void check_importance(const std::map<std::string, TensorType>& types) const {
    int64_t found = 0;
    std::vector<std::string> missing;
    for (const auto& [name, type] : types) {
      if (!importance_.of(name, index_.tensors.at(name).shape).empty()) {
        ++found;
      } else if (type.needs_importance && !options_.importance) {
        reject("the type {} needs an importance matrix, which `doppio imatrix` makes", mix_.name);
      } else if (type.needs_importance) {
        reject("the importance matrix has nothing for \"{}\", and {} needs it", name,
               info_of(type.encoding).name);
      } else if (name.starts_with("blk.") && !info_of(type.encoding).is_float()) {
        missing.push_back(name);
      }
    }
    if (!options_.importance) return;
    if (found == 0) reject("the importance matrix is another model's: it names none of this one's tensors");
    if (!missing.empty()) {
      options_.notice(text("the importance matrix lacks {} of the layers' matrices, such as \"{}\"",
                           missing.size(), missing[0]));
    }
  }

  // The output matrix is seldom measured. Its input has just left a norm, whose gains tell much of the same.
  std::vector<float> importance_for(const Slot& slot) const {
    const std::span<const float> measured = importance_.of(slot.name, slot.shape);
    const auto norm = index_.tensors.find("output_norm.weight");
    const bool is_output =
        slot.name == (index_.tensors.contains("output.weight") ? "output.weight" : "token_embd.weight");
    if (!measured.empty() || !is_output || slot.shape.size() != 2 || norm == index_.tensors.end() ||
        norm->second.shape != Shape{slot.shape[1]})
      return {measured.begin(), measured.end()};
    std::vector<float> gains = norm->second.read().to_float32().to_floats();
    for (float& gain : gains) gain = std::isfinite(gain * gain) ? gain * gain : 0;
    return gains;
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
    const Encoder encoder(slot.encoding);
    const std::vector<float> columns = importance_for(slot);
    const std::span importance(columns);
    const auto importance_of = [&](int64_t row) {
      return importance.empty()
                 ? importance
                 : importance.subspan(row / slot.shape[slot.shape.size() - 2] * length, length);
    };

    Loss total;
    for (int64_t first = 0; first < rows; first += chunk) {
      std::vector<Loss> losses(std::min(chunk, rows - first));
      std::vector<std::byte> bytes(losses.size() * size);
      try {
        const Slice slice(source, first * stride, (first + std::ssize(losses) - 1) * stride + 1);
        threads_.for_each(std::ssize(losses), [&](int64_t index, int) {
          const int64_t row = (first + index) * stride;
          losses[index] = convert_row(slice, row, importance_of(row), encoder, &bytes[index * size]);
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
  const Mix& mix_;
  models::CheckpointIndex index_;
  Importance importance_;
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
