// Launches of product.comp, which every kind of product with many rows uses.
#pragma once

#include "backends/vulkan/epilogue.h"
#include "backends/vulkan/packed_weights.h"
#include "graph/window.h"

namespace doppio::vulkan {

// In elements.
struct Batch {
  int64_t count = 1;
  int64_t left = 0;
  int64_t right = 0;
  int64_t result = 0;
};

// Rows that each chose a matrix, as sort_choices.comp leaves them.
struct SortedChoices {
  Pointer order;
  Pointer row_tiles;
  int64_t tile_rows;
  int64_t tile_count;
};

struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  DType dtype;  // Of the left, and of a right that is not packed.
  Epilogue epilogue;

  Pointer left = {};
  int64_t left_pitch = 0;
  Pointer row_factors = {};

  // With a window of two axes, the left is images, and the depth is taps times these channels.
  std::optional<Window> window = {};
  int64_t channels = 0;

  // It is [columns,depth] if it is transposed. Or it is packed: one matrix, or the table of a stack.
  Pointer right = {};
  int64_t right_pitch = 0;
  bool is_transposed = true;
  const PackedWeights* packed = nullptr;

  Batch batch = {};  // Its position also chooses the biases.
  Batch outer_batch = {};

  // With a stack, each row of the left makes so many choices, and `rows` counts them all.
  int64_t choices = 0;
  std::optional<SortedChoices> sorted = {};
};

struct Tiling {
  int rows;
  int columns;
  int depth;
  int threads;
  int warp_rows = 0;  // Zero for the plain path.
  int splits = 1;     // Of the depth.
};

// Those that suit it, from the one that should be the fastest. There is at least one.
std::vector<Tiling> find_tilings(const Capabilities& can, const Product& product);

void add_product(Launches& launches, const Product& product, const Tiling& tiling);

// The variant's tiling, as a whole kernel.
Kernel bind_product(const Target& target, const Binding& binding, const Product& product,
                    unsigned captured = 0);

// Makes the right operand from a constant, which is [columns,channels,taps] or, if not transposed,
// [channels,columns]. Its rows become [taps,channels], and are padded to 16 bytes.
void pack_right(const Target& target, const Binding& binding, size_t input, bool is_transposed, int64_t taps,
                Product& product);

// Gives a shader the sizes of a window with two axes.
void pass_window(Shader& shader, const Window& window);

}  // namespace doppio::vulkan
