// doppio.Attention.
#include "backends/gpu/attention_operands.h"
#include "backends/vulkan/attention_tiles.h"
#include "backends/vulkan/bindings.h"

namespace doppio::vulkan {
namespace {

int64_t shared_bytes_of(const AttentionTiles& tiles, int64_t depth, int64_t value_depth) {
  const auto pitch = [&](int64_t length) { return round_up(length, 16) / (tiles.uses_matrices ? 8 : 4) + 1; };
  const int64_t cached = tiles.keys * (pitch(depth) + pitch(value_depth));
  const int64_t queries = tiles.queries * pitch(depth);
  return 16 * ((tiles.uses_matrices ? std::max(cached, queries) : cached + queries) +
               int64_t{tiles.queries} * (tiles.keys / 4 + 1));
}

}  // namespace

std::optional<AttentionTiles> AttentionTiles::find(const Capabilities& can, int64_t depth,
                                                   int64_t value_depth, bool may_round) {
  constexpr int64_t kDeepest = 256;
  constexpr int kWarps = 4;
  std::vector<AttentionTiles> choices = {{32, 32, 4, false}, {32, 16, 4, false}, {16, 16, 4, false}};
  if (const int lanes = may_round && can.has_matrices() ? can.subgroup_size / can.matrix.rows : 0;
      lanes > 0 && lanes <= can.matrix.columns / 4 && (depth | value_depth) % 8 == 0) {
    for (const int keys : {32, 64})
      choices.insert(choices.begin(), {kWarps * can.matrix.rows, keys, lanes, true});
  }
  const auto found = std::ranges::find_if(choices, [&](const AttentionTiles& tiles) {
    return shared_bytes_of(tiles, depth, value_depth) <= can.shared_bytes;
  });
  if (found == choices.end() || (depth | value_depth) % 4 != 0 || std::max(depth, value_depth) > kDeepest)
    return std::nullopt;
  return *found;
}

Shader AttentionTiles::shader(std::string_view file) const {
  return Shader(file, queries * lanes)
      .uses_matrices(uses_matrices)
      .define("QUERIES", queries)
      .define("KEYS", keys);
}

Kernel bind_attention(const Target& target, const Binding& binding) {
  using gpu::Attention;
  using enum gpu::HeadAxis;
  const std::optional<Attention> attention =
      is_shader_float(binding.output().dtype) ? Attention::of(binding) : std::nullopt;
  if (!attention || (attention->is_masked && !is_shader_float(binding.input(Attention::kMask).dtype)))
    return {};
  const int64_t depth = attention->query.shape[kDepth];
  const int64_t value_depth = attention->value.shape[kDepth];
  const auto tiles =
      AttentionTiles::find(target.can, depth, value_depth, attention->dtype == DType::kFloat16);
  if (!tiles) return {};

  const Shape scores = attention->scores();
  const Operand mask = attention->is_masked ? binding.input(Attention::kMask) : Operand{DType::kFloat32};
  const Integers mask_strides = broadcast_strides(mask.shape, scores);
  const int64_t query_tiles = ceil_div(scores[kRow], tiles->queries);
  Shader shader = tiles->shader("attention");
  const auto pass = [&](const char* name, Pointer pointer, const Integers& strides) {
    shader.pointer(name, std::move(pointer))
        .number(text("{}_batch", name), strides[kBatch])
        .number(text("{}_head", name), strides[kHead])
        .number(text("{}_row", name), strides[kRow]);
  };
  pass("query", Pointer::input(binding, 0) + attention->query.offset_bytes, attention->query.strides);
  pass("key", Pointer::input(binding, 1) + attention->key.offset_bytes, attention->key.strides);
  pass("value", Pointer::input(binding, 2) + attention->value.offset_bytes, attention->value.strides);
  pass("result", Pointer::output(), attention->output.strides);
  pass("mask", attention->is_masked ? Pointer::input(binding, Attention::kMask) : Pointer(), mask_strides);
  shader.define("TYPE", attention->dtype)
      .define("DEPTH", depth)
      .define("VALUE_DEPTH", value_depth)
      .define("MASK_TYPE", mask.dtype)
      .define("MASK_UNIT", mask_strides.back() == 1 ? unit_for(scores.back()) : 1)
      .define("ZEROES_NANS", binding.attributes().flag("zero_nan"))
      .number("mask_key", mask_strides.back())
      .number("queries", scores[kRow])
      .number("keys", scores.back())
      .real("scale", attention->scale)
      .divisor("query_tiles", query_tiles)
      .divisor("heads", scores[kHead]);

  Launches launches(target);
  const int64_t blocks = scores[kBatch] * scores[kHead] * query_tiles;
  launches.add(shader, blocks,
               4.0 * tiles->queries * static_cast<double>(blocks * scores.back() * (depth + value_depth)));
  Kernel kernel = std::move(launches).finish("attention");
  kernel.strided = attention->strided;
  return kernel;
}

}  // namespace doppio::vulkan
