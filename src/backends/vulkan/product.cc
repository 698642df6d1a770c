#include "backends/vulkan/product.h"

#include <cmath>
#include <cstring>

namespace doppio::vulkan {
namespace {

constexpr int64_t kPieceBytes = 16;
constexpr int64_t kPieceHalves = 8;

// Here `threads` counts subgroups.
constexpr Tiling kMatrixTilings[] = {{128, 128, 64, 4, 2}, {128, 128, 64, 8, 2}, {128, 64, 64, 8, 4},
                                     {64, 128, 64, 8, 2},  {64, 64, 64, 4, 2},   {64, 32, 128, 4, 2},
                                     {32, 64, 128, 4, 2},  {32, 32, 128, 4, 2},  {32, 32, 256, 4, 2},
                                     {16, 64, 128, 4, 1}};

constexpr Tiling kPlainTilings[] = {
    {128, 128, 16, 256}, {128, 64, 32, 256}, {64, 64, 32, 256}, {32, 64, 32, 128}, {16, 32, 32, 128}};

// A software renderer takes seconds to compile a larger one.
constexpr Tiling kSoftwareMatrixTilings[] = {{32, 16, 32, 4, 2}, {16, 16, 32, 2, 1}};
constexpr Tiling kSoftwarePlainTilings[] = {{32, 32, 32, 256}, {16, 32, 32, 128}};

std::span<const Tiling> tilings_of(const Capabilities& can, bool uses_matrices) {
  using Tilings = std::span<const Tiling>;
  if (can.kind == DeviceInfo::kProcessor)
    return uses_matrices ? Tilings(kSoftwareMatrixTilings) : kSoftwarePlainTilings;
  return uses_matrices ? Tilings(kMatrixTilings) : kPlainTilings;
}

int64_t shared_bytes_of(const Tiling& tiling) {
  const int64_t piece = tiling.warp_rows != 0 ? kPieceHalves : kPieceHalves / 2;
  return kPieceBytes * (tiling.rows + tiling.columns) * (tiling.depth / piece + 1);
}

bool suits(const Capabilities& can, const Product& product, const Tiling& tiling) {
  const int64_t row_pieces = tiling.depth / (tiling.warp_rows != 0 ? kPieceHalves : kPieceHalves / 2);
  constexpr int kMostSums = 128;  // In a thread's registers.
  return tiling.rows * tiling.columns <= kMostSums * tiling.threads && tiling.threads <= can.most_threads &&
         shared_bytes_of(tiling) <= can.shared_bytes && tiling.threads % row_pieces == 0 &&
         std::min(tiling.rows, tiling.columns) * row_pieces >= tiling.threads &&
         (product.packed == nullptr || tiling.depth % kRunLength == 0) &&
         (!product.sorted || product.sorted->tile_rows == tiling.rows);
}

int64_t row_tiles_of(const Product& product, const Tiling& tiling) {
  return product.sorted ? product.sorted->tile_count : ceil_div(product.rows, tiling.rows);
}

int64_t block_count(const Product& product, const Tiling& tiling) {
  return row_tiles_of(product, tiling) * ceil_div(product.columns, tiling.columns) * product.batch.count *
         product.outer_batch.count * tiling.splits;
}

// In nanoseconds, as they were fitted to an H200's times for ResNet-50 and BERT. Only their ratios matter.
struct Costs {
  double multiply_add;
  double staged_element;
  double step_latency;
  double fetch_latency;  // For each element that a thread fetches in a step.
  int element_bytes;
};
constexpr Costs kMatrixCosts = {0.00066, 0.028, 350, 3, 2};
constexpr Costs kPlainCosts = {0.0061, 0.1, 500, 1.6, 4};

// A unit's blocks are bound either by its throughput or, a wave of them at a time, by their latency.
double estimate_time(const Capabilities& can, const Product& product, const Tiling& tiling) {
  constexpr double kStoredElement = 0.12;
  constexpr double kWave = 600;
  constexpr double kLaunch = 2200;
  constexpr int kRegistersInUnit = 65536;
  constexpr int kOtherRegisters = 56;
  const Costs& costs = tiling.warp_rows != 0 ? kMatrixCosts : kPlainCosts;
  const int area = tiling.rows * tiling.columns;
  const int staged = tiling.depth * (tiling.rows + tiling.columns);
  int64_t blocks = block_count(product, tiling);
  if (product.choices != 0 && !product.sorted) {
    const int64_t groups = std::min(product.packed->count, product.rows);
    blocks = groups * ceil_div(product.rows * 5 / 4 / groups, tiling.rows) *
             ceil_div(product.columns, tiling.columns);
  }

  const int registers = area + staged * costs.element_bytes / 4 + kOtherRegisters * tiling.threads;
  const auto in_unit = static_cast<double>(ceil_div(blocks, can.units));
  const double waves = std::ceil(in_unit / std::max(kRegistersInUnit / registers, 1));
  const double step =
      std::hypot((costs.multiply_add * area * tiling.depth + costs.staged_element * staged) * in_unit,
                 (costs.step_latency + costs.fetch_latency * staged / tiling.threads) * waves);
  const double stores = kStoredElement * area * in_unit;
  return static_cast<double>(ceil_div(product.depth, int64_t{tiling.depth} * tiling.splits)) * step + stores +
         kWave * waves + (tiling.splits > 1 ? kLaunch + stores : 0);
}

// The most neighbours that every row of an operand has aligned. `sizes` has the bits of all its sizes and
// steps.
int unit_of(int64_t sizes, const Tiling& tiling) {
  return tiling.warp_rows != 0 && sizes % kPieceHalves == 0 ? kPieceHalves : unit_for(sizes);
}

void pass_operands(Shader& shader, const Product& product, const Tiling& tiling) {
  const Batch& inner = product.batch;
  const Batch& outer = product.outer_batch;
  const int64_t left_sizes =
      (product.window ? product.channels : product.depth) | product.left_pitch | inner.left | outer.left;
  shader.pointer("left", product.left)
      .pointer("right", product.right)
      .pointer("row_factors", product.row_factors)
      .number("depth", product.depth)
      .number("left_pitch", product.left_pitch)
      .define("LEFT_TYPE", product.dtype)
      .define("LEFT_UNIT", unit_of(left_sizes, tiling))
      .define("IS_RAGGED", product.depth % tiling.depth != 0)
      .define("HAS_WINDOWS", product.window.has_value())
      .define("IS_PACKED", product.packed != nullptr);
  if (product.window) {
    pass_window(shader, *product.window);
    shader.divisor("channels", product.channels).divisor("kernel_width", product.window->kernel[1]);
  }
  if (product.packed != nullptr) {
    product.packed->pass(shader);
    shader.real("weight_factor", product.packed->factor);
  } else {
    shader.number("right_pitch", product.right_pitch)
        .define("IS_TRANSPOSED", product.is_transposed)
        .define("RIGHT_UNIT",
                product.is_transposed ? unit_of(product.right_pitch | inner.right | outer.right, tiling) : 1);
  }

  shader.define("HAS_BATCHES", inner.count > 1);
  if (inner.count > 1) {
    shader.divisor("batches", inner.count)
        .number("left_step", inner.left)
        .number("right_step", inner.right)
        .number("result_step", inner.result);
    shader.number("left_leap", outer.left)
        .number("right_leap", outer.right)
        .number("result_leap", outer.result);
  }
  shader.pointer("order", product.sorted ? product.sorted->order : Pointer())
      .number("choices", product.choices);
  if (product.sorted) shader.pointer("row_tiles", product.sorted->row_tiles);
}

template <size_t kBytes>
void gather_rows(const std::byte* source, const Product& product, bool is_transposed, int64_t taps,
                 int64_t begin, int64_t end, std::byte* target) {
  const int64_t channels = product.depth / taps;
  const int64_t columns = product.columns * product.batch.count;
  std::fill(target + begin * product.right_pitch * kBytes, target + end * product.right_pitch * kBytes,
            std::byte{0});
  for (int64_t depth = 0; depth < product.depth; ++depth) {
    const int64_t first = is_transposed ? depth % channels * taps + depth / channels : depth * columns;
    for (int64_t column = begin; column < end; ++column) {
      std::memcpy(target + (column * product.right_pitch + depth) * kBytes,
                  source + (first + column * (is_transposed ? product.depth : 1)) * kBytes, kBytes);
    }
  }
}

}  // namespace

void pass_window(Shader& shader, const Window& window) {
  shader.number("height", window.input[0]).number("width", window.input[1]);
  shader.divisor("result_height", window.output[0]).divisor("result_width", window.output[1]);
  for (size_t axis = 0; axis < 2; ++axis) {
    shader.number(text("stride_{}", "yx"[axis]), window.strides[axis])
        .number(text("dilation_{}", "yx"[axis]), window.dilations[axis])
        .number(text("pad_{}", "yx"[axis]), window.pads_begin[axis]);
  }
}

std::vector<Tiling> find_tilings(const Capabilities& can, const Product& product) {
  constexpr int kMostSplits = 16;
  const bool uses_matrices = can.has_matrices() && product.dtype == DType::kFloat16;
  std::vector<Tiling> tilings;
  for (Tiling tiling : tilings_of(can, uses_matrices)) {
    if (uses_matrices) tiling.threads *= can.subgroup_size;
    if (!suits(can, product, tiling)) continue;
    const bool can_split = product.batch.count == 1 && product.choices == 0;
    do {
      tilings.push_back(tiling);
      tiling.splits *= 2;
    } while (can_split && tiling.splits <= kMostSplits &&
             int64_t{tiling.splits} * tiling.depth <= product.depth &&
             block_count(product, tiling) <= int64_t{4} * can.units);
  }
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_time(can, product, tiling); });
  return tilings;
}

void add_product(Launches& launches, const Product& product, const Tiling& tiling) {
  const int64_t row_tiles = row_tiles_of(product, tiling);
  const int64_t column_tiles = ceil_div(product.columns, tiling.columns);
  const bool rows_are_inner = !product.sorted && product.rows <= product.columns;
  const int64_t count = product.rows * product.columns;
  const Pointer partials = tiling.splits > 1 ? launches.scratch(tiling.splits * count) : Pointer();
  const int unit = product.epilogue.unit(product.columns);
  Epilogue epilogue = product.epilogue;
  if (product.packed != nullptr && tiling.warp_rows != 0) epilogue.scale /= product.packed->factor;

  Shader shader("product", tiling.threads);
  shader.uses_matrices(tiling.warp_rows != 0)
      .define("TILE_ROWS", tiling.rows)
      .define("TILE_COLUMNS", tiling.columns)
      .define("TILE_DEPTH", tiling.depth)
      .define("WARP_ROWS", tiling.warp_rows)
      .define("HAS_PARTIALS", tiling.splits > 1)
      .number("rows", product.rows)
      .number("split_depth", round_up(ceil_div(product.depth, tiling.splits), tiling.depth))
      .number("rows_are_inner", rows_are_inner)
      .divisor("inner_tiles", rows_are_inner ? row_tiles : column_tiles)
      .divisor("outer_tiles", rows_are_inner ? column_tiles : row_tiles);
  pass_operands(shader, product, tiling);
  Epilogue bare = {};
  bare.result = partials;
  (partials ? bare : epilogue).pass(shader, product.columns, unit);
  const int64_t blocks = block_count(product, tiling);
  launches.add(shader, blocks,
               static_cast<double>(blocks) * std::max(tiling.rows, 64) * tiling.columns *
                   static_cast<double>(product.depth) / tiling.splits);
  if (!partials) return;

  Shader adder("add_partials", kUsualThreads);
  adder.define("SPLITS", tiling.splits).pointer("partials", partials).number("rows", product.rows);
  epilogue.pass(adder, product.columns, unit);
  launches.add_for_each(adder, count / unit);
}

Kernel bind_product(const Target& target, const Binding& binding, const Product& product, unsigned captured) {
  constexpr int kMostVariants = 8;
  const std::vector<Tiling> tilings = find_tilings(target.can, product);
  if (binding.variant() >= std::ssize(tilings)) return {};
  const Tiling& tiling = tilings[binding.variant()];
  Launches launches(target);
  add_product(launches, product, tiling);
  Kernel kernel =
      std::move(launches).finish(tiling.warp_rows != 0 ? "product_matrices" : "product", captured);
  kernel.variants = std::min(static_cast<int>(tilings.size()), kMostVariants);
  kernel.is_size_specific = true;
  return kernel;
}

void pack_right(const Target& target, const Binding& binding, size_t input, bool is_transposed, int64_t taps,
                Product& product) {
  constexpr int64_t kBand = 32;  // Columns that are moved together, so that both sides use whole cache lines.
  const int64_t columns = product.columns * product.batch.count;
  product.is_transposed = true;
  product.right_pitch = round_up(product.depth, kPieceHalves);
  const auto fill = [&](std::byte* rows) {
    const std::byte* source = binding.input(input).constant.bytes();
    binding.threads().for_each(ceil_div(columns, kBand), [&](int64_t band, int) {
      (product.dtype == DType::kFloat32 ? gather_rows<4>
                                        : gather_rows<2>)(source, product, is_transposed, taps, band * kBand,
                                                          std::min(columns, (band + 1) * kBand), rows);
    });
  };
  product.right = Pointer::held(binding.pack<
                                void>(input, text("rows {} on {}", is_transposed, target.gpu.name()), [&] {
    return target.gpu.allocate_filled(byte_count(product.dtype, Shape{columns, product.right_pitch}), fill);
  }));
}

}  // namespace doppio::vulkan
