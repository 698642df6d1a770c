#include "backends/vulkan/packed_product.h"

#include <bit>

#include "core/memory.h"

namespace doppio::vulkan {
namespace {

constexpr int64_t kMostVectorRows = 4;

// Reading a weight for a few rows takes about as long as so many multiply-adds.
constexpr double kWorkForWeight = 32;

}  // namespace

PackedProducts::PackedProducts(Launches& launches, const Binding& binding, InputRows input, bool may_round,
                               Choices* choices)
    : launches_(launches),
      can_(launches.target().can),
      name_(describe(binding.node()) + '\0'),
      input_(std::move(input)),
      may_round_(may_round),
      choices_(choices) {}

std::vector<PackedProducts::Part> PackedProducts::parts_of(const Weights& weights) {
  if (weights->table) return {{Pointer::held({weights, weights->table.get()}), 0, weights->rows}};
  std::vector<Part> parts;
  for (int64_t first = 0; const PackedWeights::Part& part : weights->parts) {
    parts.push_back({Pointer::held({weights, part.memory.get()}), first, part.rows});
    first += part.rows;
  }
  return parts;
}

// Without matrix units, tiles only pay from more rows on. A stack's matrices each have few.
bool PackedProducts::has_few_rows(const PackedWeights& weights) const {
  const int64_t most = can_.has_matrices() && may_round_ ? kMostVectorRows : 3 * kMostVectorRows;
  return choices_ != nullptr ? choices_->count <= std::max(weights.count, most) : input_.count <= most;
}

void PackedProducts::pass_input(Shader& shader) const {
  shader.pointer("left", input_.data)
      .pointer("norm", input_.norm)
      .define("LEFT_TYPE", input_.dtype)
      .define("LEFT_UNIT", unit_for(input_.depth))
      .number("depth", input_.depth)
      .real("epsilon", input_.epsilon);
}

void PackedProducts::multiply_vectors(const PackedWeights& weights, const Part& part,
                                      const Epilogue& epilogue, const Pointer& partner, float partner_scale) {
  const EncodingInfo& info = *weights.layout.info;
  const bool uses_dots =
      may_round_ && can_.has_dots && !info.is_float() && info.float_type != DType::kFloat8E4m3fn;
  const int64_t tokens = choices_ != nullptr ? 1 : input_.count > 2 ? kMostVectorRows : input_.count;
  const int64_t tiles = ceil_div(part.columns, kTileRows);
  const int threads = kUsualThreads;
  const int most_ahead = can_.kind == DeviceInfo::kProcessor ? 1 : 4;
  // The activations take at most 20 KiB, and the runs that a thread holds about 32 registers.
  const int64_t chunk = std::min<int64_t>(int64_t{16} * threads, (uses_dots ? 8192 : 4096) / tokens);
  const int64_t turns = std::min<int64_t>(chunk / kRunLength / (threads / kTileRows), most_ahead);
  const int64_t ahead = std::clamp<int64_t>(most_ahead * 6 / (weights.layout.bits * info.planes), 1, turns);

  Shader shader("vector_product", threads);
  shader.define("TOKENS", tokens)
      .define("CHUNK", chunk)
      .define("AHEAD", static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(ahead))))
      .define("USES_DOTS", uses_dots)
      .pointer("right", part.matrix)
      .pointer("partner", partner)
      .pointer("groups", choices_ != nullptr ? choices_->groups : Pointer())
      .real("partner_scale", partner_scale)
      .number("rows", result_rows())
      .divisor("tiles", tiles);
  if (choices_ != nullptr)
    shader.number("group_count", weights.count)
        .number("choices", choices_->count / input_.count)
        .reports(name_);
  pass_input(shader);
  weights.pass(shader);
  epilogue.pass(shader, part.columns, 1);
  const int64_t blocks = tiles * ceil_div(result_rows(), tokens);
  launches_.add(shader, blocks,
                kWorkForWeight * static_cast<double>(blocks * kTileRows * input_.depth) * (partner ? 2 : 1));
}

void PackedProducts::round_rows(const PackedWeights& weights) {
  const DType dtype = may_round_ && can_.has_matrices() ? DType::kFloat16 : DType::kFloat32;
  const int64_t depth = round_up(weights.depth, kRunLength);
  rounded_ = {launches_.scratch(input_.count * depth, static_cast<int64_t>(element_size(dtype))),
              input_.count, depth, dtype};
  factors_ = launches_.scratch(input_.count);
  Shader shader("round_rows", kUsualThreads);
  pass_input(shader);
  shader.define("RESULT_TYPE", dtype)
      .pointer("result", rounded_.data)
      .pointer("factors", factors_)
      .number("padded_depth", depth);
  launches_.add(shader, input_.count, 128 * static_cast<double>(input_.count * depth));
}

void PackedProducts::sort_choices(const Product& product) {
  const int64_t tile_rows = find_tilings(can_, product).front().rows;
  const int64_t groups = product.packed->count;
  const int64_t tiles = choices_->count / tile_rows + std::min(groups, choices_->count);
  choices_->sorted = {launches_.scratch(choices_->count), launches_.scratch(4 * tiles), tile_rows, tiles};
  Shader shader("sort_choices", can_.most_threads);
  shader.define("GROUPS", groups)
      .pointer("groups", choices_->groups)
      .pointer("order", choices_->sorted->order)
      .pointer("row_tiles", choices_->sorted->row_tiles)
      .number("count", choices_->count)
      .number("tile_rows", tile_rows)
      .number("tile_count", tiles)
      .reports(name_);
  launches_.add(shader, 1, 0);
}

void PackedProducts::multiply_tiles(const PackedWeights& weights, const Part& part,
                                    const Epilogue& epilogue) {
  if (!rounded_.data) round_rows(weights);
  Product product = {.rows = result_rows(),
                     .columns = part.columns,
                     .depth = rounded_.depth,
                     .dtype = rounded_.dtype,
                     .epilogue = epilogue,
                     .left = rounded_.data,
                     .left_pitch = rounded_.depth,
                     .row_factors = factors_,
                     .right = part.matrix,
                     .packed = &weights};
  if (choices_ != nullptr) {
    product.choices = choices_->count / input_.count;
    if (!choices_->sorted) sort_choices(product);
    product.sorted = choices_->sorted;
  }
  add_product(launches_, product, find_tilings(can_, product).front());
}

void PackedProducts::multiply(const Weights& weights, const Epilogue& epilogue) {
  is_vector_ = has_few_rows(*weights);
  for (const Part& part : parts_of(weights)) {
    if (part.first_column > 0) launches_.overlap_next();
    const Epilogue own = epilogue.from_column(part.first_column);
    is_vector_ ? multiply_vectors(*weights, part, own) : multiply_tiles(*weights, part, own);
  }
}

void PackedProducts::multiply_gated(const Weights& gate, const Epilogue& gate_epilogue, const Weights& up,
                                    Epilogue up_epilogue) {
  is_vector_ = has_few_rows(*gate);
  const std::vector<Part> parts = parts_of(gate);
  if (is_vector_ && parts.size() == 1 && gate->layout.info == up->layout.info && !up_epilogue.bias &&
      !up_epilogue.group_scales && !up_epilogue.limits) {
    Epilogue both = gate_epilogue;
    both.residual = up_epilogue.residual;
    return multiply_vectors(*gate, parts[0], both, parts_of(up)[0].matrix, up_epilogue.scale);
  }
  multiply(gate, gate_epilogue);
  up_epilogue.is_gated = true;
  multiply(up, up_epilogue);
}

// The rounded rows, and the sums of a split product's blocks.
uint64_t packed_scratch_bytes(int64_t rows, int64_t depth) {
  return sizeof(float) * rows * (depth + kRunLength) + 32 * kMebibyte;
}

}  // namespace doppio::vulkan
