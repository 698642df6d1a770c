// A 3x3 convolution as 36 matrix products, one for each value of a transformed tile:
//
//   tiles of the input -> [36][tiles,channels] x [36][channels,columns] -> [36][tiles,columns] -> output
//
// Tiles go in chunks. Where there are enough, a thread takes a chunk through all three stages while it is
// in its cache; otherwise the threads share each stage.
#include <atomic>

#include "backends/cpu/tuned/conv.h"
#include "backends/cpu/tuned/flush_subnormals.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::kWinogradInput;
using kernels::kWinogradOutput;
using kernels::kWinogradPlanes;

constexpr int64_t kTaps = 9;

// Below these, the transforms or the four times larger weights cost more than the multiplications saved.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kLeastTiles = 9;
constexpr int64_t kLeastTilesForFreshWeights = 96;  // Which each run transforms, as in training.

// Each chunk streams all of the weights, which takes about as long as multiplying a dozen tiles.
constexpr int64_t kChunkTiles = 24;
constexpr int64_t kSharedChunkTiles = 192;

// With few channels, more tiles fill this much of each plane, so that its product is worth a call.
constexpr int64_t kPlaneFloats = 3072;

// Larger weights, in channels times columns, are better split between the threads than streamed by each.
constexpr int64_t kMostPrivateWeights = int64_t{128} * 128;

// Weights [columns,channels,3,3], which become a packed matrix for each plane.
struct WinogradWeights {
  int64_t columns;
  int64_t channels;

  int64_t plane_floats() const { return packed_size(channels, columns); }
  int64_t floats() const { return kWinogradPlanes * plane_floats(); }

  void transform(const Threads& threads, const std::byte* source, float* planes) const {
    constexpr int64_t kBufferFloats = 4608;
    const int64_t width = panel_width(columns);
    const int64_t step = kBufferFloats / (kTaps * width);
    const int64_t steps = ceil_div(channels, step);
    threads.for_each(ceil_div(columns, width) * steps, [&](int64_t task, int) {
      const int64_t column = task / steps * width;
      const int64_t first = task % steps * step;
      const int64_t count = std::min(step, channels - first);
      alignas(kHostAlignment) float taps[kBufferFloats];
      table().pack_panel({source + (column * channels + first) * kTaps * kFloatBytes, count * kTaps,
                          std::min(width, columns - column), 1, channels * kTaps},
                         taps, width);
      for (int64_t channel = 0; channel < count; ++channel) {
        table().winograd_weights(taps + channel * kTaps * width, width,
                                 planes + column * channels + (first + channel) * width, plane_floats());
      }
    });
  }

  // Null for those that may change between runs.
  std::shared_ptr<const float> keep(const Binding& binding) const {
    if (!binding.input(1).is_weight) return nullptr;
    return binding.pack_floats(1, "winograd", floats(), [&](float* planes) {
      transform(binding.threads(), binding.input(1).constant.bytes(), planes);
    });
  }
};

class Winograd {
 public:
  Winograd(const Binding& binding, const Geometry& geometry)
      : geometry_(geometry),
        epilogue_(binding),
        zeros_(geometry.channels),
        columns_(binding.input(1).shape[0]),
        weights_{columns_, geometry.channels},
        kept_(weights_.keep(binding)),
        tiles_across_(ceil_div(geometry.output[2], kWinogradOutput)),
        tiles_down_(ceil_div(geometry.output[1], kWinogradOutput)),
        tiles_(geometry.images * tiles_down_ * tiles_across_),
        thread_count_(binding.threads().count()),
        is_shared_(tiles_ < kChunkTiles * thread_count_ ||
                   (thread_count_ > 1 && geometry.channels * columns_ > kMostPrivateWeights)),
        chunks_(is_shared_ ? ceil_div(tiles_, kSharedChunkTiles)
                           : std::max<int64_t>(tiles_ / chunk_tiles() / thread_count_, 1) * thread_count_),
        products_{product_of(tiles_ / chunks_), product_of(tiles_ / chunks_ + 1)} {}

  size_t scratch_bytes() const {
    return (all_chunk_floats() + (kept_ ? 0 : weights_.floats())) * sizeof(float);
  }

  // Returns whether the results are finite.
  bool run(const Frame& frame) const {
    static const Threads one_thread(1);
    float* fresh = reinterpret_cast<float*>(frame.scratch) + all_chunk_floats();
    if (!kept_) weights_.transform(frame.threads, frame.input(1), fresh);
    const float* weights = kept_ ? kept_.get() : fresh;
    std::atomic<bool> is_finite = true;
    const auto run_chunk = [&](int64_t chunk, int worker) {
      float* planes = reinterpret_cast<float*>(frame.scratch) + worker * chunk_floats();
      const int64_t first = tiles_ * chunk / chunks_;
      const int64_t count = tiles_ * (chunk + 1) / chunks_ - first;
      if (!convolve(frame, is_shared_ ? frame.threads : one_thread, weights, first, count, planes))
        is_finite = false;
    };
    (is_shared_ ? one_thread : frame.threads).for_each(chunks_, run_chunk);
    return is_finite;
  }

 private:
  int64_t chunk_tiles() const {
    return std::max(kChunkTiles, kPlaneFloats / (geometry_.channels + columns_));
  }

  Product product_of(int64_t tiles) const {
    return {{kWinogradPlanes, tiles, columns_, geometry_.channels},
            is_shared_ ? static_cast<int>(thread_count_) : 1};
  }

  // An odd number of lines keeps the 36 planes from sharing a cache set.
  int64_t plane_stride(int64_t channels) const {
    return (ceil_div(ceil_div(tiles_, chunks_) * channels, kLineFloats) | 1) * kLineFloats;
  }

  int64_t chunk_floats() const {
    return kWinogradPlanes * (plane_stride(geometry_.channels) + plane_stride(columns_));
  }

  int64_t all_chunk_floats() const { return (is_shared_ ? 1 : thread_count_) * chunk_floats(); }

  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner corner_of(int64_t tile) const {
    const int64_t row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * kWinogradOutput, tile % tiles_across_ * kWinogradOutput};
  }

  bool convolve(const Frame& frame, const Threads& threads, const float* weights, int64_t first,
                int64_t count, float* inputs) const {
    const int64_t channels = geometry_.channels;
    const int64_t input_stride = plane_stride(channels);
    const int64_t output_stride = plane_stride(columns_);
    float* products = inputs + kWinogradPlanes * input_stride;

    threads.for_ranges(count, kWinogradPlanes * channels, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile)
        read_tile(frame, first + tile, inputs + tile * channels, input_stride);
    });
    products_[count - tiles_ / chunks_].run(threads, [&](int64_t plane) {
      return ProductOperands{inputs + plane * input_stride, channels,
                             weights + plane * weights_.plane_floats(), products + plane * output_stride,
                             columns_};
    });
    std::atomic<bool> is_finite = true;
    threads.for_ranges(count, kWinogradPlanes * columns_, [&](int64_t begin, int64_t end) {
      [[maybe_unused]] const FlushSubnormals flush;
      for (int64_t tile = begin; tile < end; ++tile) {
        if (!write_tile(frame, first + tile, products + tile * columns_, output_stride)) is_finite = false;
      }
    });
    return is_finite;
  }

  void read_tile(const Frame& frame, int64_t tile, float* planes, int64_t stride) const {
    const Corner corner = corner_of(tile);
    const float* image = frame.input<float>(0) + corner.image * geometry_.input_pixels() * geometry_.channels;
    const float* pixels[kWinogradPlanes];
    const int64_t top = geometry_.start(1, corner.y);
    const int64_t left = geometry_.start(2, corner.x);
    const int64_t height = geometry_.input[1];
    const int64_t width = geometry_.input[2];
    std::fill_n(pixels, kWinogradPlanes, zeros_.data());
    for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + kWinogradInput, height); ++y) {
      for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + kWinogradInput, width); ++x)
        pixels[(y - top) * kWinogradInput + x - left] = image + (y * width + x) * geometry_.channels;
    }
    table().winograd_input(pixels, geometry_.channels, planes, stride);
  }

  bool write_tile(const Frame& frame, int64_t tile, const float* planes, int64_t stride) const {
    const Corner corner = corner_of(tile);
    const int64_t height = geometry_.output[1];
    const int64_t width = geometry_.output[2];
    const int64_t offset = ((corner.image * height + corner.y) * width + corner.x) * columns_;
    return table().winograd_output({columns_, planes, stride, frame.output<float>() + offset,
                                    width * columns_,
                                    static_cast<int>(std::min<int64_t>(kWinogradOutput, height - corner.y)),
                                    static_cast<int>(std::min<int64_t>(kWinogradOutput, width - corner.x)),
                                    epilogue_.at(frame, offset, 0)});
  }

  Geometry geometry_;
  FusedEpilogue epilogue_;
  std::vector<float> zeros_;
  int64_t columns_;
  WinogradWeights weights_;
  std::shared_ptr<const float> kept_;
  int64_t tiles_across_;
  int64_t tiles_down_;
  int64_t tiles_;
  int64_t thread_count_;
  bool is_shared_;
  int64_t chunks_;
  std::array<Product, 2> products_;  // Chunks differ by one tile.
};

}  // namespace

bool suits_winograd(const Binding& binding, const Geometry& geometry) {
  const Operand& weight = binding.input(1);
  const Integers ones(Geometry::kAxes, 1);
  return table().winograd_input != nullptr && weight.rank() == 4 && geometry.kernel == Integers{1, 3, 3} &&
         geometry.strides == ones && geometry.dilations == ones && weight.shape[1] == geometry.channels &&
         std::min(weight.shape[0], weight.shape[1]) >= kLeastChannels;
}

bool favors_winograd(const Binding& binding, const Geometry& geometry) {
  const int64_t tiles = geometry.images * ceil_div(geometry.output[1], kWinogradOutput) *
                        ceil_div(geometry.output[2], kWinogradOutput);
  return tiles >= (binding.input(1).is_weight ? kLeastTiles : kLeastTilesForFreshWeights) &&
         2 * tiles * kWinogradPlanes <= geometry.images * geometry.output_pixels() * kTaps;
}

Kernel bind_winograd_conv(const Binding& binding, const Geometry& geometry) {
  // The transforms spread an infinity or a NaN over its whole tile, so such a run is done again, directly.
  const Winograd winograd(binding, geometry);
  const Kernel direct = bind_direct_conv(binding, geometry, false);
  return {.name = "conv_winograd",
          .run =
              [winograd, again = direct.run](const Frame& frame) {
                if (!winograd.run(frame)) again(frame);
              },
          .scratch_bytes = std::max(winograd.scratch_bytes(), direct.scratch_bytes),
          .unaligned = direct.unaligned};
}

}  // namespace doppio::cpu::tuned
