#include "models/ngram_table.h"

#include "core/error.h"

namespace doppio::models {
namespace {

class NgramTable {
 public:
  NgramTable(const Checkpoint& checkpoint, const std::string& layer) {
    const Settings settings(checkpoint);
    const std::string prefix = settings.has(layer + "ple.head_offsets") ? layer : "";
    const auto constants = [&](const char* key) {
      return checkpoint.metadata.integers(settings.full(prefix + key));
    };
    multipliers_ = constants("ple.layer_multipliers");
    offsets_ = constants("ple.head_offsets");
    sizes_ = constants("ple.head_vocab_sizes");
    heads_ = settings.size("ple.heads_per_ngram");
    end_token_ = settings.count("ple.eos_token_id");
    find_shards(checkpoint.tensors, prefix + "per_layer_token_embd");

    const int64_t length = settings.size("ple.ngram_size");
    bool fits = length > 1 && std::ssize(multipliers_) == length &&
                std::ssize(sizes_) == (length - 1) * heads_ && offsets_.size() == sizes_.size();
    for (size_t head = 0; fits && head < sizes_.size(); ++head)
      fits = sizes_[head] > 0 && offsets_[head] >= 0 && offsets_[head] <= ends_.back() - sizes_[head];
    if (!fits) fail(Fault::kInvalidFile, "the n-grams' hashes do not fit their table");
  }

  int64_t width() const { return std::ssize(sizes_) * shards_[0].shape[1]; }
  const std::vector<EncodedTensor>& shards() const { return shards_; }

  // An n-gram does not reach back past an end token. That token stands for what it lacks.
  void operator()(std::span<const int32_t> tokens, float* row) const {
    uint64_t hash = static_cast<uint64_t>(tokens.back()) * multipliers_[0];
    bool is_cut = false;
    for (size_t back = 1, head = 0; back < multipliers_.size(); ++back) {
      is_cut = is_cut || back >= tokens.size() || tokens[tokens.size() - 1 - back] == end_token_;
      hash ^=
          static_cast<uint64_t>(is_cut ? end_token_ : tokens[tokens.size() - 1 - back]) * multipliers_[back];
      for (int64_t count = 0; count < heads_; ++count, ++head, row += shards_[0].shape[1]) {
        const int64_t index = offsets_[head] + static_cast<int64_t>(hash % sizes_[head]);
        const auto shard = std::ranges::upper_bound(ends_, index) - ends_.begin();
        const int64_t own = index - (ends_[shard] - shards_[shard].shape[0]);
        shards_[shard].decode_rows(own, own + 1, row);
      }
    }
  }

 private:
  void find_shards(const nn::StoredTensors& tensors, const std::string& module) {
    const auto scale = tensors.find(module + ".scale");
    auto found = tensors.find(module + ".weight");
    if (found == tensors.end()) found = tensors.find(module + ".0.weight");
    for (; found != tensors.end(); found = tensors.find(text("{}.{}.weight", module, shards_.size()))) {
      EncodedTensor& shard = shards_.emplace_back(found->second);
      if (shard.shape.size() != 2 || shard.shape[1] != shards_[0].shape[1])
        fail(Fault::kInvalidFile, "{} cannot be {}", found->first, describe(shard.shape));
      if (scale != tensors.end()) shard.scale *= scale->second.to_float32().to_floats().at(0);
      ends_.push_back((ends_.empty() ? 0 : ends_.back()) + shard.shape[0]);
    }
    if (shards_.empty()) fail(Fault::kInvalidFile, "it has no tensor {}.weight", module);
  }

  std::vector<EncodedTensor> shards_;
  Integers ends_;  // Of each shard's rows.
  Integers multipliers_;
  Integers offsets_;
  Integers sizes_;
  int64_t heads_ = 0;  // For each length of n-gram.
  int64_t end_token_ = 0;
};

}  // namespace

nn::HostRows ngram_rows(const Checkpoint& checkpoint, const std::string& layer) {
  const NgramTable table(checkpoint, layer);
  nn::HostRows rows = {table.width(), table, {}};
  for (const EncodedTensor& shard : table.shards()) rows.sources.push_back(shard.bytes);
  return rows;
}

}  // namespace doppio::models
