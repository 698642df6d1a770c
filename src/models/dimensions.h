// The sizes of a language model, which decide how much memory it needs.
#pragma once

#include <string>

#include "graph/operators/slots.h"
#include "models/checkpoint.h"

namespace doppio::models {

// The values of "expert_gating_func".
constexpr int64_t kSoftmaxGating = 1;
constexpr int64_t kSigmoidGating = 2;

// The keys of the rates at which TTT-Linear's and Bit-TTT's layers learn.
constexpr std::string_view kTttRates[] = {"ttt.linear_rate", "ttt.bit_rate"};

// Sets those to zero. Fails if the model has no such layers.
void stop_test_time_training(Checkpoint& checkpoint);

// A checkpoint's keys that start with its architecture's name.
class Settings {
 public:
  explicit Settings(const gguf::Metadata& metadata)
      : metadata_(metadata), architecture_(metadata_.string("general.architecture")) {}
  explicit Settings(const Checkpoint& checkpoint) : Settings(checkpoint.metadata) {}

  const std::string& architecture() const { return architecture_; }
  bool has(std::string_view key) const { return metadata_.has(full(key)); }
  bool is_list(std::string_view key) const { return metadata_.is_array(full(key)); }

  // These reject a size under 1 or absurdly large, and a number that is negative or not finite.
  int64_t size(std::string_view key) const;
  int64_t size(std::string_view key, int64_t fallback) const { return has(key) ? size(key) : fallback; }
  float real(std::string_view key) const;
  float real(std::string_view key, float fallback) const { return has(key) ? real(key) : fallback; }

  // A size that may be zero or absent.
  int64_t count(std::string_view key) const { return metadata_.integer(full(key), 0) == 0 ? 0 : size(key); }

  bool flag(std::string_view key, bool fallback) const { return metadata_.flag(full(key), fallback); }

  // One size for all layers, or a list with an entry for each, where a layer may have zero.
  Integers layer_sizes(std::string_view key, int64_t layers) const;

  std::string string(std::string_view key, std::string_view fallback) const {
    return metadata_.string(full(key), fallback);
  }

  // A list with an entry for each layer. One number, or `period` if the key is absent, means that every
  // layer but each so-manieth is chosen; 0 chooses all.
  std::vector<bool> layer_pattern(std::string_view key, int64_t layers, int64_t period) const;

  // For a key that cannot change this family's results.
  void ignore(std::string_view key) const {
    if (is_list(key)) metadata_.integers(full(key));
  }

  // Fails on a key that nothing has read, unless it cannot change a result.
  void refuse_unread() const;

  std::string full(std::string_view key) const { return architecture_ + '.' + std::string(key); }

 private:
  Integers layer_list(std::string_view key, int64_t layers) const;
  int64_t checked_size(std::string_view key, int64_t value) const;

  const gguf::Metadata& metadata_;
  std::string architecture_;
};

// The "ssm" keys, in the terms of `kind`.
GatedRecurrence read_recurrence(const Settings& settings, GatedRecurrence kind);

struct LayerSizes {
  int64_t feed_forward_width;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_depth;
};

struct Dimensions {
  int64_t layers;
  int64_t width;
  int64_t feed_forward_width;  // This and the next two are the largest of any layer.
  int64_t heads;
  int64_t kv_heads;
  int64_t head_depth;
  int64_t vocabulary;
  int64_t trained_context;
  int64_t usual_context;  // Less, if going further changes the rotary frequencies at every position.
  int64_t parameter_count = 0;
  uint64_t weight_bytes = 0;
  uint64_t packed_bytes = 0;  // At most, as a back end keeps them.
  std::vector<LayerSizes> by_layer = {};
  int64_t mixer_floats = 0;   // What a token takes in its experts and in a recurrent layer.
  uint64_t expert_bytes = 0;  // Among the weights'.
  double used_share_of_experts = 0;
  uint64_t encoder_bytes = 0;  // Of the weights of an image encoder.

  // A layer after the last is a draft head's.
  LayerSizes of_layer(int64_t index) const {
    return index < layers ? by_layer[index] : LayerSizes{feed_forward_width, heads, kv_heads, head_depth};
  }

  static Dimensions read(const Checkpoint& checkpoint);
};

}  // namespace doppio::models
