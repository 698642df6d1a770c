// doppio.Unfold, and the gradients that read a window's input again.
#include "backends/cpu/tuned/patches.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/training.h"

namespace doppio::cpu::tuned {
namespace {

std::optional<Geometry> geometry_of(const Binding& binding, size_t input) {
  const Integers& kernel = binding.attributes().integers("kernel_shape");
  if (std::ssize(kernel) > Geometry::kAxes) return std::nullopt;
  Geometry geometry(binding.attributes(), binding.input(input).shape, kernel);
  return geometry.is_moderate() ? std::optional(geometry) : std::nullopt;
}

// Writes a block of the windows' transpose, through a buffer that stays in the nearest cache.
void gather_transposed(const Patches& patches, const std::byte* input, const RowBlock& block) {
  constexpr int64_t kPixels = 16;
  constexpr int64_t kElements = 256;
  alignas(64) float buffer[kPixels * kElements];
  auto* bytes = reinterpret_cast<std::byte*>(buffer);
  for (int64_t element = 0; element < block.rows; element += kElements) {
    const int64_t elements = std::min(kElements, block.rows - element);
    for (int64_t pixel = 0; pixel < block.depth; pixel += kPixels) {
      const int64_t pixels = std::min(kPixels, block.depth - pixel);
      patches.gather(
          input, {block.first_depth + pixel, pixels, block.first_row + element, elements, bytes, elements});
      table().transpose({bytes, pixels, elements, elements, 1}, block.target + element * block.stride + pixel,
                        block.stride);
    }
  }
}

// The offsets in one image of a window's taps that are inside it. Returns how many there are.
int64_t list_taps(const Geometry& geometry, int64_t pixel, int64_t* taps) {
  const Geometry::Position window = {pixel / geometry.output[2] / geometry.output[1],
                                     pixel / geometry.output[2] % geometry.output[1],
                                     pixel % geometry.output[2]};
  const auto along = [&](int axis, auto visit) {
    for (int64_t tap = 0; tap < geometry.kernel[axis]; ++tap) {
      const int64_t at = geometry.start(axis, window[axis]) + tap * geometry.dilations[axis];
      if (at >= 0 && at < geometry.input[axis]) visit(at);
    }
  };
  int64_t count = 0;
  along(0, [&](int64_t depth) {
    along(1, [&](int64_t row) {
      along(2, [&](int64_t column) { taps[count++] = geometry.offset({depth, row, column}); });
    });
  });
  return count;
}

}  // namespace

Kernel bind_unfold(const Binding& binding) {
  const std::optional<Geometry> geometry = geometry_of(binding, 0);
  if (!geometry) return {};
  const int64_t length = binding.output().shape.back();
  return {"unfold", [length, rows = binding.output().size() / length,
                     patches = Patches(*geometry, geometry->channels, kFloatBytes)](const Frame& frame) {
            frame.threads.for_ranges(rows, length, [&](int64_t begin, int64_t end) {
              patches.gather(frame.input(0), {begin, end - begin, 0, length,
                                              frame.output() + begin * length * kFloatBytes, length});
            });
          }};
}

// The windows' transpose times the gradient is the transpose of the result.
Kernel bind_conv_weight_gradient(const Binding& binding) {
  const std::optional<Geometry> geometry = geometry_of(binding, 1);
  const int64_t channels = binding.output().shape.back();
  const int64_t groups = binding.attributes().integer("group", 1);
  const int64_t outputs = binding.output().shape[0] / groups;
  if (!geometry || (channels == 1 && outputs == 1)) return {};

  const int64_t pixels = geometry->images * geometry->output_pixels();
  const int64_t length = geometry->taps() * channels;
  const int64_t packed_floats = packed_size(pixels, outputs);
  const Product product({groups, length, outputs, pixels}, binding.threads().count());
  const auto run = [=, patches = Patches(*geometry, channels, kFloatBytes)](const Frame& frame) {
    auto* packed = reinterpret_cast<float*>(frame.scratch + product.gather_bytes());
    float* sums = packed + groups * packed_floats;
    for (int64_t group = 0; group < groups; ++group) {
      pack_matrix(frame.threads,
                  {frame.input(0) + group * outputs * kFloatBytes, pixels, outputs, groups * outputs, 1},
                  packed + group * packed_floats);
    }
    product.run(
        frame.threads,
        [&](int64_t group) {
          return ProductOperands{nullptr, 0, packed + group * packed_floats, sums + group * length * outputs,
                                 outputs};
        },
        [&](const RowBlock& block) {
          gather_transposed(patches, frame.input(1) + block.batch * channels * kFloatBytes, block);
          return kernels::RowPieces();
        },
        frame.scratch);
    for (int64_t first = 0; first < groups * length * outputs; first += length * outputs) {
      table().transpose({reinterpret_cast<std::byte*>(sums + first), length, outputs, outputs, 1},
                        frame.output<float>() + first, length);
    }
  };
  return {
      "conv_weight_gradient", run,
      product.gather_bytes() + byte_count(DType::kFloat32, Shape{groups, packed_floats + length * outputs})};
}

Kernel bind_max_pool_gradient(const Binding& binding) {
  const std::optional<Geometry> found = geometry_of(binding, 1);
  if (!found) return {};
  const auto run = [geometry = *found](const Frame& frame) {
    const int64_t image_floats = geometry.input_pixels() * geometry.channels;
    // Windows overlap, so each image is one task.
    frame.threads.for_each(geometry.images, [&](int64_t image, int worker) {
      int64_t* taps = reinterpret_cast<int64_t*>(frame.scratch) + worker * geometry.taps();
      float* output = frame.output<float>() + image * image_floats;
      const float* gradient = frame.input<float>(0) + image * geometry.output_pixels() * geometry.channels;
      std::fill_n(output, image_floats, 0.0F);
      for (int64_t pixel = 0; pixel < geometry.output_pixels(); ++pixel) {
        training_table().max_pool_gradient(taps, list_taps(geometry, pixel, taps),
                                           frame.input<float>(1) + image * image_floats,
                                           gradient + pixel * geometry.channels, output, geometry.channels);
      }
    });
  };
  return {"max_pool_gradient", run,
          byte_count(DType::kInt64, Shape{binding.threads().count(), found->taps()})};
}

}  // namespace doppio::cpu::tuned
