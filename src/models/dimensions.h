// The sizes of a language model, which decide how much memory it needs.
#pragma once

#include <string>

#include "models/checkpoint.h"

namespace doppio::models {

// A checkpoint's keys that start with its architecture's name.
class Settings {
 public:
  explicit Settings(const Checkpoint& checkpoint)
      : metadata_(checkpoint.metadata), architecture_(metadata_.string("general.architecture")) {}

  const std::string& architecture() const { return architecture_; }
  bool has(std::string_view key) const { return metadata_.has(full(key)); }
  bool is_list(std::string_view key) const { return metadata_.is_array(full(key)); }

  // These reject a size under 1 or absurdly large, and a number that is negative or not finite.
  int64_t size(std::string_view key) const;
  int64_t size(std::string_view key, int64_t fallback) const { return has(key) ? size(key) : fallback; }
  float real(std::string_view key) const;
  float real(std::string_view key, float fallback) const { return has(key) ? real(key) : fallback; }

  bool flag(std::string_view key, bool fallback) const { return metadata_.flag(full(key), fallback); }

  // One size for all layers, or a list with an entry for each.
  Integers layer_sizes(std::string_view key, int64_t layers) const;

  std::string string(std::string_view key, std::string_view fallback) const {
    return metadata_.string(full(key), fallback);
  }

  // A list with an entry for each layer. One number, or `period` if the key is absent, means that every
  // layer but each so-manieth is chosen; 0 chooses all.
  std::vector<bool> layer_pattern(std::string_view key, int64_t layers, int64_t period) const;

  // Fails on a key that nothing has read, unless it cannot change a result.
  void refuse_unread() const;

 private:
  Integers layer_list(std::string_view key, int64_t layers) const;
  int64_t checked_size(std::string_view key, int64_t value) const;
  std::string full(std::string_view key) const { return architecture_ + '.' + std::string(key); }

  const gguf::Metadata& metadata_;
  std::string architecture_;
};

struct LayerSizes {
  int64_t feed_forward_width;
  int64_t heads;
  int64_t kv_heads;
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

  static Dimensions read(const Checkpoint& checkpoint);
};

}  // namespace doppio::models
