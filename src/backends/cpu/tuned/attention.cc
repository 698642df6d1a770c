// doppio.Attention. A task packs the keys and values of one head, then takes a few queries at a time through
// scores, softmax and the weighted sum, so that the scores never leave the cache.
#include <array>

#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/product.h"
#include "graph/permutation.h"

namespace doppio::cpu::tuned {
namespace {

// An operand seen as [batch,heads,sequence,depth]. An axis that broadcasts has stride zero.
struct View {
  View() = default;

  View(const Shape& stored, const Integers& permutation) {
    const Integers dense = strides_of(stored);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = stored[permutation[axis]];
      strides[axis] = shape[axis] == 1 && axis < 3 ? 0 : dense[permutation[axis]];
    }
  }

  int64_t offset(int64_t batch, int64_t head, int64_t row) const {
    return batch * strides[0] + head * strides[1] + row * strides[2];
  }
  bool has_dense_rows() const { return strides[3] == 1 || shape[3] == 1; }

  std::array<int64_t, 4> shape{};
  std::array<int64_t, 4> strides{};
};

void scale_rows(float* first, int64_t stride, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t row = 0; row < rows; ++row, first += stride)
    table().binary(kernels::Binary::kMul, {first, false}, {factors + row, true}, first, columns);
}

// Some queries of one head, with its packed keys and values.
struct QueryBlock {
  const float* queries;
  int64_t query_stride;
  int64_t depth;
  const float* keys;
  const float* values;
  int64_t value_depth;
  kernels::ScoreRows scores;
  void* output;
  int64_t output_stride;
  bool rounds_output;
  float* buffer;
};

// How a block of at most kBlockQueries is computed. The softmax's division is left to the output, whose rows
// are shorter than the scores'.
struct FloatProducts {
  static constexpr int64_t kBlockQueries = 48;

  static int64_t packed_floats(int64_t depth, int64_t columns) { return packed_size(depth, columns); }
  static int64_t buffer_floats(int64_t /*depth*/, int64_t /*keys*/) { return 0; }

  static void pack(const kernels::Matrix& matrix, float* packed) {
    for (int64_t panel = 0; panel * table().panel_width < matrix.columns; ++panel)
      pack_panel(matrix, panel, packed);
  }

  static void multiply(kernels::Gemm product) {
    product.panel_width = panel_width(product.columns);
    product.panel_stride = product.depth * product.panel_width;
    table().gemm(product);
  }

  static void attend(const QueryBlock& block) {
    const kernels::ScoreRows& scores = block.scores;
    multiply({scores.rows, round_up(scores.length, table().lanes), block.depth, block.queries,
              block.query_stride, block.keys, 0, 0, scores.scores, scores.stride});
    table().exponentiate(scores);
    auto* output = static_cast<float*>(block.output);
    multiply({scores.rows, block.value_depth, scores.length, scores.scores, scores.stride, block.values, 0, 0,
              output, block.output_stride});
    scale_rows(output, block.output_stride, scores.rows, block.value_depth, scores.factors);
  }
};

struct RoundedProducts {
  static constexpr int64_t kBlockQueries = kernels::kBfloat16Block;

  static int64_t packed_floats(int64_t depth, int64_t columns) {
    return bfloat16::padded(depth) * bfloat16::padded(columns) / 2;
  }
  static int64_t buffer_floats(int64_t depth, int64_t keys) {
    return kBlockQueries * bfloat16::row_stride(std::max(depth, keys)) / 2;
  }

  static void pack(const kernels::Matrix& matrix, float* packed) {
    bfloat16::pack(matrix, reinterpret_cast<uint16_t*>(packed));
  }

  static void attend(const QueryBlock& block) {
    const kernels::ScoreRows& scores = block.scores;
    auto* rows = reinterpret_cast<uint16_t*>(block.buffer);
    const auto multiply = [&](const float* packed, int64_t columns, int64_t depth, void* c, int64_t stride,
                              const float* factors) {
      kernels::Bfloat16Gemm product =
          bfloat16::product_of(rows, reinterpret_cast<const uint16_t*>(packed), scores.rows, columns, depth);
      product.c = c;
      product.c_stride = stride;
      product.row_scales = factors;
      product.fetches_c = c == block.output;
      product.rounds_c = c == block.output && block.rounds_output;
      product.has_cached_b = true;
      bfloat16::table().gemm(product);
    };
    bfloat16::round_rows(block.queries, block.query_stride, scores.rows, block.depth, rows);
    multiply(block.keys, round_up(scores.length, table().lanes), block.depth, scores.scores, scores.stride,
             nullptr);

    const int64_t stride = bfloat16::row_stride(scores.length);
    const int64_t end = bfloat16::padded(scores.length);
    for (int64_t row = 0; end > scores.length && row < scores.rows; ++row)
      std::fill_n(rows + row * stride + end - bfloat16::kBlock, bfloat16::kBlock, 0);
    bfloat16::table().exponentiate(scores, rows, stride);
    multiply(block.values, block.value_depth, scores.length, block.output, block.output_stride,
             scores.factors);
  }
};

template <typename Products>
class Attention {
 public:
  static constexpr int64_t kBlockQueries = Products::kBlockQueries;

  explicit Attention(const Binding& binding)
      : query_(binding.input(0).shape, binding.attributes().integers("query_perm")),
        key_(binding.input(1).shape, binding.attributes().integers("key_perm")),
        value_(binding.input(2).shape, binding.attributes().integers("value_perm")),
        output_(binding.output().shape, inverse(binding.attributes().integers("output_perm"))),
        scale_(binding.attributes().real("scale")),
        zero_nan_(binding.attributes().flag("zero_nan")),
        has_mask_(binding.has(3)),
        rounds_output_(binding.output().dtype == DType::kBfloat16),
        keys_(key_.shape[2]),
        heads_(output_.shape[0] * output_.shape[1]) {
    if (has_mask_) {
      Shape shape = binding.input(3).shape;
      shape.insert(shape.begin(), 4 - shape.size(), 1);
      mask_ = View(shape, identity_permutation(4));
    }
    // With few heads the threads share each, and pack it more than once.
    const int64_t threads = binding.threads().count();
    const int64_t blocks = ceil_div(output_.shape[2], kBlockQueries);
    while (parts_ < blocks && heads_ * parts_ % threads != 0 && heads_ * parts_ < 3 * threads) ++parts_;
  }

  bool is_supported() const {
    return query_.has_dense_rows() && output_.has_dense_rows() && value_.shape[2] == keys_ &&
           (!has_mask_ || mask_.shape[3] == keys_);
  }

  bool can_round_output() const { return std::is_same_v<Products, RoundedProducts> && !has_few_queries(); }

  int64_t worker_floats() const {
    const int64_t buffer = Products::buffer_floats(key_.shape[3], keys_);
    return round_up(key_floats() + value_floats() + kBlockQueries * score_stride() + buffer, kLineFloats);
  }

  void operator()(const Frame& frame) const {
    frame.threads.for_each(heads_ * parts_, [&](int64_t task, int worker) {
      const int64_t head = task / parts_;
      const int64_t part = task % parts_;
      const int64_t queries = output_.shape[2];
      attend(frame,
             {head / output_.shape[1], head % output_.shape[1], queries * part / parts_,
              queries * (part + 1) / parts_},
             reinterpret_cast<float*>(frame.scratch) + worker * worker_floats());
    });
  }

 private:
  struct Task {
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t end_query;
  };

  int64_t key_floats() const { return Products::packed_floats(key_.shape[3], keys_); }
  int64_t value_floats() const { return Products::packed_floats(keys_, value_.shape[3]); }
  int64_t score_stride() const { return (ceil_div(keys_, kLineFloats) | 1) * kLineFloats; }

  static void pack(const float* first, kernels::Matrix matrix, float* packed) {
    matrix.data = reinterpret_cast<const std::byte*>(first);
    Products::pack(matrix, packed);
  }

  kernels::ScoreRows scores_of(const Frame& frame, const Task& task, int64_t first, int64_t rows,
                               float* scores, float* factors) const {
    const float* mask =
        has_mask_ ? frame.input<float>(3) + mask_.offset(task.batch, task.head, first) : nullptr;
    return {rows, keys_, scores, score_stride(), scale_, mask, mask_.strides[2], zero_nan_, factors};
  }

  bool has_few_queries() const {
    return output_.shape[2] <= kernels::FewRows::kMost && key_.has_dense_rows() && value_.has_dense_rows();
  }

  // As a decoder's step does.
  void attend_unpacked(const Frame& frame, const Task& task, float* scores) const {
    [[maybe_unused]] const FlushSubnormals flush;
    const int64_t rows = output_.shape[2];
    const auto head_of = [&](const View& view) { return view.offset(task.batch, task.head, 0); };
    table().dot_rows({rows, keys_, key_.shape[3], frame.input<float>(0) + head_of(query_), query_.strides[2],
                      frame.input<float>(1) + head_of(key_), key_.strides[2], scores, score_stride()});
    float factors[kernels::FewRows::kMost];
    table().exponentiate(scores_of(frame, task, 0, rows, scores, factors));
    table().mix_rows({rows, keys_, value_.shape[3], scores, score_stride(),
                      frame.input<float>(2) + head_of(value_), value_.strides[2],
                      frame.output<float>() + head_of(output_), output_.strides[2]});
    scale_rows(frame.output<float>() + head_of(output_), output_.strides[2], rows, value_.shape[3], factors);
  }

  void attend(const Frame& frame, const Task& task, float* packed_keys) const {
    if (has_few_queries()) return attend_unpacked(frame, task, packed_keys);
    const int64_t depth = key_.shape[3];
    const int64_t value_depth = value_.shape[3];
    float* packed_values = packed_keys + key_floats();
    float* scores = packed_values + value_floats();
    float* buffer = scores + kBlockQueries * score_stride();
    pack(frame.input<float>(1) + key_.offset(task.batch, task.head, 0),
         {nullptr, depth, keys_, key_.strides[3], key_.strides[2]}, packed_keys);
    pack(frame.input<float>(2) + value_.offset(task.batch, task.head, 0),
         {nullptr, keys_, value_depth, value_.strides[2], value_.strides[3]}, packed_values);

    [[maybe_unused]] const FlushSubnormals flush;
    for (int64_t first = task.first_query; first < task.end_query; first += kBlockQueries) {
      const int64_t rows = std::min(kBlockQueries, task.end_query - first);
      float factors[kBlockQueries];
      Products::attend({frame.input<float>(0) + query_.offset(task.batch, task.head, first),
                        query_.strides[2], depth, packed_keys, packed_values, value_depth,
                        scores_of(frame, task, first, rows, scores, factors),
                        frame.output() + output_.offset(task.batch, task.head, first) *
                                             (rounds_output_ ? bfloat16::kElementBytes : kFloatBytes),
                        output_.strides[2], rounds_output_, buffer});
    }
  }

  View query_;
  View key_;
  View value_;
  View output_;
  View mask_;
  float scale_;
  bool zero_nan_;
  bool has_mask_;
  bool rounds_output_;
  int64_t keys_;
  int64_t heads_;  // Through the whole batch.
  int64_t parts_ = 1;
};

template <typename Products>
Kernel bind_with(const Binding& binding, const char* name) {
  const Attention<Products> attention(binding);
  if (!attention.is_supported()) return {};
  return {.name = name,
          .run = attention,
          .scratch_bytes = binding.threads().count() * attention.worker_floats() * sizeof(float),
          .can_round_output = attention.can_round_output()};
}

}  // namespace

Kernel bind_attention(const Binding& binding) { return bind_with<FloatProducts>(binding, "attention"); }

Kernel bfloat16::bind_attention(const Binding& binding) {
  return bind_with<RoundedProducts>(binding, "attention_bf16");
}

}  // namespace doppio::cpu::tuned
