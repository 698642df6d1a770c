// doppio.Conv for depthwise, grouped and thin layers. A task is a stretch of one output row, in some
// channels, or a whole image in a few channels that are first copied together.
#include <cstring>
#include <numeric>
#include <optional>

#include "backends/cpu/tuned/conv.h"
#include "backends/cpu/tuned/flush_subnormals.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::SlidingRow;

// Short enough to stay in the cache for its activation, and a whole number of tiles.
constexpr int64_t kStretchPixels = 4 * SlidingRow::kLeastPixels;
constexpr int64_t kMostLines = 64;
constexpr int64_t kCopiedChannels = 2 * kLineFloats;

std::optional<SlidingRow::Reading> reading_of(const Geometry& geometry, const Shape& weight) {
  const int64_t lanes = table().lanes;
  const int64_t taps = geometry.kernel[2];
  const int64_t inputs = weight[1];
  const int64_t outputs = weight[0] / (geometry.channels / inputs);
  if (weight[0] < lanes) return std::nullopt;
  if (inputs == 1 && outputs == 1 && (taps == 3 || taps == 5 || taps == 7)) return SlidingRow::kOwnChannel;
  if (taps != 3) return std::nullopt;
  if (outputs >= lanes && 2 * outputs <= table().panel_width) return SlidingRow::kOneGroup;
  if (inputs == outputs && lanes % outputs == 0) return SlidingRow::kManyGroups;
  return std::nullopt;
}

// With a dilation, each row is several interleaved ones.
bool has_sliding_rows(const Geometry& geometry) {
  const int64_t dilation = geometry.dilations[2];
  const int64_t reach = (geometry.kernel[2] - 1) * dilation;
  return geometry.strides[2] <= (dilation == 1 ? 2 : 1) &&
         geometry.output[2] / dilation >= SlidingRow::kLeastPixels && geometry.pads_begin[2] <= reach &&
         geometry.pads_end[2] <= reach && geometry.kernel[0] * geometry.kernel[1] <= kMostLines;
}

// The nearest cache's sets repeat every 4 KiB. If the channels are a multiple of a large power of two, one
// channel's pixels share a few sets, and a window's lines evict each other. A taller window reads more of
// them, and each more often.
bool favors_copying(const Geometry& geometry, int64_t threads) {
  constexpr int64_t kPeriodFloats = 4096 / kFloatBytes;
  const int64_t sets = kPeriodFloats / std::gcd(kPeriodFloats, geometry.channels);
  const int64_t lines = geometry.kernel[0] * geometry.kernel[1];
  const auto cache_floats = static_cast<int64_t>(processor().l2_bytes) / kFloatBytes;
  return geometry.channels % (4 * kCopiedChannels) == 0 && lines * lines > 6 * sets &&
         geometry.input_pixels() <= cache_floats / 4 / kCopiedChannels &&
         geometry.images * (geometry.channels / kCopiedChannels) >= 2 * threads;
}

class SlidingConv {
 public:
  SlidingConv(const Binding& binding, const Geometry& geometry, SlidingRow::Reading reading)
      : geometry_(geometry),
        reading_(reading),
        copies_(reading == SlidingRow::kOwnChannel && favors_copying(geometry, binding.threads().count())),
        pixel_step_(copies_ ? kCopiedChannels : geometry.channels),
        epilogue_(binding),
        columns_(binding.input(fused::kWeight).shape[0]),
        group_inputs_(binding.input(fused::kWeight).shape[1]),
        vector_weights_(geometry.taps() * group_inputs_ * table().lanes),
        stretch_(kStretchPixels * geometry.dilations[2]),
        stretches_(std::max<int64_t>(geometry.output[2] / stretch_, 1)),
        image_stretches_(geometry.output[0] * geometry.output[1] * stretches_),
        all_stretches_(geometry.images * image_stretches_),
        vectors_(list_vectors()),
        weights_(pack_weights(binding)) {
    const int64_t threads = binding.threads().count();
    if (copies_) {
      parts_ = columns_ / kCopiedChannels;
    } else if (threads > 1 && std::ssize(vectors_) * table().lanes == columns_) {
      // Vectors that overlap must stay with one thread.
      parts_ = std::min<int64_t>(ceil_div(4 * threads, all_stretches_), std::ssize(vectors_));
    }
  }

  size_t worker_bytes() const {
    return copies_ ? geometry_.input_pixels() * kCopiedChannels * kFloatBytes : 0;
  }

  void operator()(const Frame& frame) const { copies_ ? convolve_copies(frame) : convolve_in_place(frame); }

 private:
  const float* image_at(const Frame& frame, int64_t image) const {
    return frame.input<float>(0) + image * geometry_.input_pixels() * geometry_.channels;
  }

  void convolve_in_place(const Frame& frame) const {
    const int64_t cost =
        geometry_.output[2] / stretches_ * std::ssize(vectors_) / parts_ * vector_weights_ / 2;
    frame.threads.for_ranges(parts_ * all_stretches_, cost, [&](int64_t begin, int64_t end) {
      [[maybe_unused]] const FlushSubnormals flush;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t stretch = task % all_stretches_;
        convolve(frame, image_at(frame, stretch / image_stretches_), task / all_stretches_, stretch);
      }
    });
  }

  void convolve_copies(const Frame& frame) const {
    frame.threads.for_each(geometry_.images * parts_, [&](int64_t task, int worker) {
      const int64_t image = task / parts_;
      const int64_t part = task % parts_;
      const float* source = image_at(frame, image) + part * kCopiedChannels;
      auto* copy = reinterpret_cast<float*>(frame.scratch + worker * worker_bytes());
      for (int64_t pixel = 0; pixel < geometry_.input_pixels(); ++pixel, source += geometry_.channels)
        std::memcpy(copy + pixel * kCopiedChannels, source, kCopiedChannels * kFloatBytes);
      [[maybe_unused]] const FlushSubnormals flush;
      for (int64_t stretch = 0; stretch < image_stretches_; ++stretch)
        convolve(frame, copy, part, image * image_stretches_ + stretch);
    });
  }

  // The last vector of a group, or of them all, overlaps its neighbour.
  std::vector<kernels::ChannelVector> list_vectors() const {
    const int64_t lanes = table().lanes;
    const bool is_one_group = reading_ == SlidingRow::kOneGroup;
    const int64_t groups = is_one_group ? geometry_.channels / group_inputs_ : 1;
    const int64_t outputs = columns_ / groups;
    std::vector<kernels::ChannelVector> vectors;
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t next = 0; next < outputs; next += lanes) {
        const int64_t output = group * outputs + std::min(next, outputs - lanes);
        vectors.push_back({output, is_one_group ? group * group_inputs_ : output % pixel_step_});
      }
    }
    return vectors;
  }

  std::shared_ptr<const float> pack_weights(const Binding& binding) const {
    const int64_t lanes = table().lanes;
    const int64_t taps = geometry_.kernel[2];
    const int64_t lines = geometry_.taps() / taps;
    const int64_t depth = group_inputs_ * geometry_.taps();
    const auto pack = [&](float* packed) {
      std::vector<float> in_order(vector_weights_);
      for (const kernels::ChannelVector& vector : vectors_) {
        const std::byte* first = binding.input(fused::kWeight).constant.bytes();
        table().transpose({first + vector.output * depth * kFloatBytes, lanes, depth, depth, 1},
                          in_order.data(), lanes);
        for (int64_t line = 0; line < lines; ++line) {
          for (int64_t channel = 0; channel < group_inputs_; ++channel)
            packed = std::copy_n(&in_order[(channel * lines + line) * taps * lanes], taps * lanes, packed);
        }
      }
    };
    return binding.pack_floats(fused::kWeight, text("sliding {} {}", geometry_.channels, taps),
                               std::ssize(vectors_) * vector_weights_, pack);
  }

  int64_t list_lines(int64_t z, int64_t y, kernels::Tap* lines) const {
    const Geometry& window = geometry_;
    const int64_t line_weights = window.kernel[2] * group_inputs_ * table().lanes;
    int64_t count = 0;
    for (int64_t plane = 0; plane < window.kernel[0]; ++plane) {
      const int64_t depth = window.start(0, z) + plane * window.dilations[0];
      for (int64_t line = 0; depth >= 0 && depth < window.input[0] && line < window.kernel[1]; ++line) {
        const int64_t height = window.start(1, y) + line * window.dilations[1];
        if (height < 0 || height >= window.input[1]) continue;
        lines[count++] = {(depth * window.input[1] + height) * window.input[2] * pixel_step_,
                          (plane * window.kernel[1] + line) * line_weights};
      }
    }
    return count;
  }

  void convolve(const Frame& frame, const float* image, int64_t part, int64_t stretch) const {
    const Geometry& window = geometry_;
    const int64_t row = stretch / stretches_;
    const int64_t begin = stretch % stretches_ * stretch_;
    const int64_t end = stretch % stretches_ + 1 < stretches_ ? begin + stretch_ : window.output[2];
    const int64_t plane = row / window.output[1];
    kernels::Tap lines[kMostLines];
    const int64_t line_count = list_lines(plane % window.output[0], row % window.output[1], lines);
    const int64_t first_vector = std::ssize(vectors_) * part / parts_;
    const int64_t vector_count = std::ssize(vectors_) * (part + 1) / parts_ - first_vector;

    const int64_t dilation = window.dilations[2];
    for (int64_t x = begin; x < begin + dilation; ++x) {
      const int64_t left = window.start(2, x);
      const int64_t offset = (row * window.output[2] + x) * columns_;
      table().slide({.reading = reading_,
                     .taps = window.kernel[2],
                     .stride = window.strides[2],
                     .group_inputs = group_inputs_,
                     .pixels = ceil_div(end - x, dilation),
                     .first_position = left < 0 ? ceil_div(-left, dilation) : 0,
                     .end_position = ceil_div(window.input[2] - left, dilation),
                     .input = image,
                     .origin = left * pixel_step_,
                     .input_step = dilation * pixel_step_,
                     .lines = lines,
                     .line_count = line_count,
                     .vectors = &vectors_[first_vector],
                     .vector_count = vector_count,
                     .weights = weights_.get() + first_vector * vector_weights_,
                     .vector_weights = vector_weights_,
                     .output = frame.output<float>() + offset,
                     .output_step = dilation * columns_,
                     .epilogue = epilogue_.at(frame, offset, 0)});
    }
    float* first = frame.output<float>() + (row * window.output[2] + begin) * columns_;
    activate(epilogue_.at(frame, 0, 0).activation, first + vectors_[first_vector].output, end - begin,
             vector_count * table().lanes);
  }

  void activate(const kernels::Activation& activation, float* first, int64_t pixels, int64_t channels) const {
    if (activation.kind == kernels::Activation::kNone || activation.kind == kernels::Activation::kClip)
      return;
    if (parts_ == 1) return table().activate(activation, first, first, pixels * columns_);
    for (int64_t pixel = 0; pixel < pixels; ++pixel, first += columns_)
      table().activate(activation, first, first, channels);
  }

  Geometry geometry_;
  SlidingRow::Reading reading_;
  bool copies_;
  int64_t pixel_step_;  // In the input, or in its copy.
  FusedEpilogue epilogue_;
  int64_t columns_;
  int64_t group_inputs_;
  int64_t vector_weights_;
  int64_t stretch_;    // In pixels. A row's last one also takes what is left.
  int64_t stretches_;  // In a row.
  int64_t image_stretches_;
  int64_t all_stretches_;
  int64_t parts_ = 1;  // Of the channels.
  std::vector<kernels::ChannelVector> vectors_;
  std::shared_ptr<const float> weights_;
};

}  // namespace

Kernel bind_sliding_conv(const Binding& binding, const Geometry& geometry) {
  const Operand& weight = binding.input(fused::kWeight);
  const std::optional<SlidingRow::Reading> reading = reading_of(geometry, weight.shape);
  if (!reading || !weight.is_weight || !has_sliding_rows(geometry)) return {};
  const SlidingConv conv(binding, geometry, *reading);
  return {.name = *reading == SlidingRow::kOwnChannel ? "depthwise_sliding" : "conv_sliding",
          .run = conv,
          .scratch_bytes = binding.threads().count() * conv.worker_bytes(),
          .captured = inputs_at(fused::kWeight)};
}

}  // namespace doppio::cpu::tuned
