// doppio.PagedAttention and doppio.SelectPositions.
#include <bit>

#include "backends/vulkan/attention_tiles.h"
#include "backends/vulkan/bindings.h"
#include "graph/operators/language.h"

namespace doppio::vulkan {
namespace {

// attend_token.comp's.
constexpr int64_t kKeysAtOnce = kUsualThreads / 4;
constexpr int64_t kDeepestHead = int64_t{4} * kUsualThreads;

class PagedLaunches {
 public:
  using Op = PagedAttention;

  PagedLaunches(const Target& target, const Binding& binding)
      : binding_(binding),
        op_(Op::read(binding.attributes())),
        tokens_(binding.output().shape[0]),
        sequences_(binding.input(Op::kBlockTable).shape[0]),
        table_width_(binding.input(Op::kBlockTable).shape[1]),
        launches_(target),
        queries_(launches_.scratch(tokens_ * op_.query_count() * op_.depth)) {}

  Kernel bind() && {
    constexpr int64_t kFewestForTiles = 16;
    if (op_.depth > kDeepestHead) return {};
    prepare_heads();
    const Target& target = launches_.target();
    const auto tiles = AttentionTiles::find(target.can, op_.depth, op_.depth,
                                            target.may_round() && op_.cache_dtype != DType::kFloat32);
    const bool has_prompts = tiles && tokens_ >= kFewestForTiles && tokens_ >= 4 * sequences_;
    if (op_.role != Op::kWrite) has_prompts ? attend_prompts(*tiles) : attend_tokens();
    return std::move(launches_).finish("paged_attention");
  }

 private:
  Pointer input(Op::Input index) const { return Pointer::input(binding_, index); }

  // The most positions that a token sees, from the start of a page.
  int64_t reach() const {
    const int64_t all = table_width_ * Op::kPageSize;
    return op_.window > 0 ? std::min(all, op_.window + Op::kPageSize) : all;
  }

  double work() const {
    return 8 * static_cast<double>(tokens_ * op_.heads * op_.depth) * static_cast<double>(reach());
  }

  // For pages.glsl.
  Shader with_pages(Shader shader) const {
    return shader.define("DEPTH", op_.depth)
        .define("CACHE_TYPE", op_.cache_dtype)
        .define("HAS_SOFT_CAP", op_.soft_cap != 0)
        .pointer("cache", input(Op::kCache))
        .pointer("positions", input(Op::kPositions))
        .pointer("block_table", input(Op::kBlockTable))
        .pointer("last_seen", input(Op::kLastSeen))
        .pointer("selected", input(Op::kSelected))
        .pointer("sinks", input(Op::kSinks))
        .pointer("queries", queries_)
        .pointer("result", Pointer::output())
        .number("table_width", table_width_)
        .number("heads", op_.heads)
        .number("kv_heads", op_.kv_heads)
        .number("cached_heads", op_.cached_count())
        .number("window", std::min<int64_t>(op_.window, INT32_MAX))
        .real("scale", op_.scale)
        .real("soft_cap", op_.soft_cap);
  }

  void prepare_heads() {
    Shader shader = with_pages({"prepare_heads", tokens_ > kKeysAtOnce ? 64 : 128});
    shader.define("IS_INTERLEAVED", op_.is_interleaved)
        .pointer("projections", input(Op::kProjections))
        .pointer("sequences", input(Op::kSequences))
        .pointer("cosines", input(Op::kCosines))
        .pointer("sines", input(Op::kSines))
        .pointer("query_norm", input(Op::kQueryNorm))
        .pointer("key_norm", input(Op::kKeyNorm))
        .pointer("value_norm", input(Op::kValueNorm))
        .number("vectors", op_.vector_count())
        .number("query_heads", op_.query_count())
        .number("pairs", binding_.has(Op::kCosines) ? binding_.input(Op::kCosines).shape[1] : 0)
        .real("epsilon", op_.epsilon);
    launches_.add(shader, tokens_ * op_.vector_count(),
                  128 * static_cast<double>(binding_.input(Op::kProjections).size()));
  }

  // Each sequence's last tile may be partly empty.
  void attend_prompts(const AttentionTiles& tiles) {
    const int64_t count = tokens_ / tiles.queries + sequences_;
    Shader shader = with_pages(tiles.shader("attend_prompt"));
    shader.define("VALUE_DEPTH", op_.depth)
        .pointer("starts", input(Op::kStarts))
        .number("sequence_count", sequences_)
        .number("tiles", count);
    launches_.add(shader, count * op_.heads, work());
  }

  void attend_tokens() {
    constexpr int64_t kMostQueryFloats = 4608;
    constexpr int64_t kMostSplits = 32;
    int64_t heads = std::min<int64_t>(8, kMostQueryFloats / op_.depth);
    while (op_.heads / op_.kv_heads % heads != 0) --heads;
    const int64_t blocks = tokens_ * op_.heads / heads;
    const int64_t wanted =
        std::min(reach() / kKeysAtOnce, int64_t{4} * launches_.target().can.units / blocks);
    const auto splits = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, kMostSplits))));
    const int64_t rows = tokens_ * op_.heads;
    const Pointer partials = splits > 1 ? launches_.scratch(rows * splits * (op_.depth + 2)) : Pointer();

    Shader shader = with_pages({"attend_token", kUsualThreads});
    shader.define("HEADS", heads)
        .pointer("sequences", input(Op::kSequences))
        .pointer("partials", partials)
        .divisor("head_groups", op_.heads / heads)
        .divisor("splits", splits);
    launches_.add(shader, blocks * splits, 4 * work());
    if (splits == 1) return;
    launches_.add_for_each(with_pages({"merge_splits", kUsualThreads / 2})
                               .define("SPLITS", splits)
                               .pointer("partials", partials)
                               .number("rows", rows),
                           rows * op_.depth);
  }

  const Binding& binding_;
  Op op_;
  int64_t tokens_;
  int64_t sequences_;
  int64_t table_width_;
  Launches launches_;
  Pointer queries_;
};

}  // namespace

Kernel bind_paged_attention(const Target& target, const Binding& binding) {
  return PagedLaunches(target, binding).bind();
}

Kernel bind_select_positions(const Target& target, const Binding& binding) {
  using Op = SelectPositions;
  const Op op = Op::read(binding.attributes());
  const int64_t tokens = binding.output().shape[0];
  const int64_t table_width = binding.output().shape[1];
  const int64_t depth = binding.input(Op::kKeys).shape[1];
  const int64_t groups = table_width * PagedAttention::kPageSize / op.group_size;

  Launches launches(target);
  Shader shader("select_positions", kUsualThreads);
  shader.define("DEPTH_UNIT", unit_for(depth))
      .pointer("queries", Pointer::input(binding, Op::kQueries))
      .pointer("keys", Pointer::input(binding, Op::kKeys))
      .pointer("cache", Pointer::input(binding, Op::kCache))
      .pointer("positions", Pointer::input(binding, Op::kPositions))
      .pointer("sequences", Pointer::input(binding, Op::kSequences))
      .pointer("block_table", Pointer::input(binding, Op::kBlockTable))
      .pointer("scores", launches.scratch(tokens * groups))
      .pointer("result", Pointer::output())
      .number("depth", depth)
      .number("heads", binding.input(Op::kQueries).shape[1] / depth)
      .number("table_width", table_width)
      .number("group_size", op.group_size)
      .number("kept_groups", op.kept_groups)
      .number("most_groups", groups)
      .number("keys_in_page", op.keys_in_page());
  launches.add(Shader(shader).define("KEEPS_KEYS", 1), tokens, 0);
  launches.add(shader.define("KEEPS_KEYS", 0), tokens,
               16 * static_cast<double>(binding.input(Op::kQueries).size() * groups));
  return std::move(launches).finish("select_positions");
}

}  // namespace doppio::vulkan
