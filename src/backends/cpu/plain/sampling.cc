// Interpolation: along one axis, at a grid's points, and over regions.
#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"

namespace doppio::cpu::plain {
namespace {

struct Resampling {
  Lanes source;
  int64_t length;
  int64_t taps;
};

template <typename T>
void resample_rows(const Resampling& resampling, const Frame& frame, int64_t begin, int64_t end) {
  const int64_t inner = resampling.source.inner;
  int64_t position = begin % resampling.length;
  const T* source = frame.input<T>(0) + begin / resampling.length * resampling.source.length * inner;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t* indices = frame.input<int64_t>(1) + position * resampling.taps;
    const T* weights = frame.input<T>(2) + position * resampling.taps;
    T* target = frame.output<T>() + row * inner;
    if (inner == 1) {
      T sum = 0;
      for (int64_t tap = 0; tap < resampling.taps; ++tap) sum += weights[tap] * source[indices[tap]];
      *target = sum;
    } else {
      std::fill_n(target, inner, T{0});
      for (int64_t tap = 0; tap < resampling.taps; ++tap) {
        const T weight = weights[tap];
        const T* line = source + indices[tap] * inner;
        for (int64_t index = 0; index < inner; ++index) target[index] += weight * line[index];
      }
    }
    if (++position == resampling.length) {
      position = 0;
      source += resampling.source.length * inner;
    }
  }
}

Kernel bind_resample(const Binding& binding) {
  const Operand& input = binding.input(0);
  const Operand& table = binding.input(1);
  binding.expect_dtype(DType::kInt64, inputs_at(1));
  binding.expect_dtype(input.dtype, inputs_at(2));
  const Lanes source(input.shape, normalize_axis(binding.attributes().integer("axis"), input.rank()));
  for (const int64_t index : table.constant.to_integers()) {
    if (index < 0 || index >= source.length) reject("index {} is out of range", index);
  }
  const Resampling resampling{source, table.shape[0], table.shape[1]};
  const auto function = choose_real(input.dtype, []<typename T>(T) { return &resample_rows<T>; });
  return over_ranges("resample", function, resampling, source.outer * resampling.length,
                     source.inner * resampling.taps);
}

// The elements of one axis that a coordinate reads, without those that are outside and count as zero.
struct Neighbours {
  void add(int64_t index, double weight) {
    indices[count] = index;
    weights[count++] = weight;
  }

  int count = 0;
  int64_t indices[4];
  double weights[4];
};

struct Grid {
  enum Mode { kLinear, kNearest, kCubic };
  enum Padding { kZeros, kBorder, kReflection };

  double fold(double position, double size) const {
    if (padding == kZeros) return position;
    const double low = aligns_corners ? 0 : -0.5;
    const double span = aligns_corners ? size - 1 : size;
    if (padding == kReflection && span > 0)
      position = low + std::fabs(std::remainder(position - low, 2 * span));
    return position > 0 ? std::min(position, size - 1) : 0;
  }

  static double cubic_weight(double distance) {
    constexpr double kSharpness = -0.75;
    if (distance <= 1) return ((kSharpness + 2) * distance - (kSharpness + 3)) * distance * distance + 1;
    return kSharpness * (((distance - 5) * distance + 8) * distance - 4);
  }

  // Positions are rounded to T, since which element is nearest depends on it.
  template <typename T>
  Neighbours neighbours(T coordinate, int64_t length) const {
    const auto size = static_cast<T>(length);
    double position = aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (counts_pixels) position = coordinate;
    if (mode != kCubic) position = fold(position, size);
    const int taps = mode == kNearest ? 1 : mode == kLinear ? 2 : 4;
    const double first =
        mode == kNearest ? std::rint(position) : std::floor(position) - (mode == kCubic ? 1 : 0);
    Neighbours result;
    for (int tap = 0; tap < taps; ++tap) {
      const double distance = std::fabs(first + tap - position);
      const double index = fold(first + tap, size);
      if (!(index >= 0 && index < static_cast<double>(length))) continue;
      result.add(static_cast<int64_t>(index), mode == kNearest  ? 1
                                              : mode == kLinear ? 1 - distance
                                                                : cubic_weight(distance));
    }
    return result;
  }

  Mode mode;
  Padding padding;
  bool aligns_corners;
  bool counts_pixels;
  Shape image;
  int64_t channels;
  int64_t points;
};

template <typename T>
[[gnu::noinline]] double interpolate(const T* image, std::span<const int64_t> sizes, const Neighbours* axes,
                                     int64_t offset) {
  double sum = 0;
  for (int tap = 0; tap < axes->count; ++tap) {
    const int64_t place = offset * sizes[0] + axes->indices[tap];
    sum += axes->weights[tap] *
           (sizes.size() == 1 ? image[place] : interpolate(image, sizes.subspan(1), axes + 1, place));
  }
  return sum;
}

template <typename T>
void sample_points(const Grid& grid, const Frame& frame, int64_t begin, int64_t end) {
  const auto rank = std::ssize(grid.image);
  Neighbours axes[kMaxRank];
  for (int64_t point = begin; point < end; ++point) {
    const T* coordinates = frame.input<T>(1) + point * rank;
    for (int64_t axis = 0; axis < rank; ++axis)
      axes[axis] = grid.neighbours(coordinates[rank - 1 - axis], grid.image[axis]);
    const int64_t first = point / grid.points * grid.channels;
    for (int64_t plane = first; plane < first + grid.channels; ++plane) {
      frame.output<T>()[plane * grid.points + point % grid.points] =
          static_cast<T>(interpolate(frame.input<T>(0), grid.image, axes, plane));
    }
  }
}

Kernel bind_grid_sample(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const Operand& input = binding.input(0);
  if (binding.input(1).dtype != input.dtype) return {};
  const Grid grid{
      static_cast<Grid::Mode>(attributes.choice("mode", {"linear", "nearest", "cubic"})),
      static_cast<Grid::Padding>(attributes.choice("padding_mode", {"zeros", "border", "reflection"})),
      attributes.flag("align_corners"),
      binding.node().is("doppio.PixelSample"),
      Shape(input.shape.begin() + 2, input.shape.end()),
      input.shape[1],
      element_count(binding.output().shape, 2, input.rank())};
  const auto function = choose_real(input.dtype, []<typename T>(T) { return &sample_points<T>; });
  return over_ranges("grid sample", function, grid, input.shape[0] * grid.points, 16 * grid.channels);
}

struct Regions {
  Shape input;
  Shape output;
  double scale;
  bool is_half_pixel = false;
  bool takes_maximum = false;
  int64_t samples = 0;  // On each axis of a bin; zero adapts to its size.

  // The first element of one channel of the image that a region names.
  int64_t plane_offset(double image, int64_t channel) const {
    if (!(image >= 0 && image < static_cast<double>(input[0])))
      reject("a region names image {}, but there are {}", image, input[0]);
    return (static_cast<int64_t>(image) * input[1] + channel) * input[2] * input[3];
  }
};

// The sample points of a region along one axis.
struct Bins {
  Bins(const Regions& regions, double low, double high, int axis) : length(regions.input[axis]) {
    constexpr double kMostSamples = 1 << 12;
    start = low * regions.scale - (regions.is_half_pixel ? 0.5 : 0);
    const auto extent = static_cast<float>((high - low) * regions.scale);
    width =
        (regions.is_half_pixel ? extent : std::max(extent, 1.0F)) / static_cast<float>(regions.output[axis]);
    const double wanted = regions.samples > 0 ? static_cast<double>(regions.samples) : std::ceil(width);
    if (wanted > kMostSamples) fail(Fault::kLimit, "a bin needs {} samples on one axis", wanted);
    samples = wanted > 0 ? static_cast<int>(wanted) : 0;
  }

  Neighbours neighbours(int64_t bin, int sample) const {
    const double position = start + (static_cast<double>(bin) + (sample + 0.5) / samples) * width;
    Neighbours result;
    if (!(position >= -1 && position <= static_cast<double>(length)) || length == 0) return result;
    const double inside = std::clamp(position, 0.0, static_cast<double>(length - 1));
    const auto index = static_cast<int64_t>(inside);
    result.add(index, 1 - (inside - std::floor(inside)));
    result.add(std::min(index + 1, length - 1), inside - std::floor(inside));
    return result;
  }

  int64_t length;
  double start;
  double width;
  int samples;
};

// ONNX's maximum is over each sample's four weighted terms, not their sum.
template <typename T>
[[gnu::noinline]] double pool_bin(const T* image, const Bins& rows, int64_t row, const Bins& columns,
                                  int64_t column, bool takes_maximum) {
  const int count = rows.samples * columns.samples;
  double result = takes_maximum && count > 0 ? kLeast<double> : 0;
  for (int sample = 0; sample < count; ++sample) {
    const Neighbours vertical = rows.neighbours(row, sample / columns.samples);
    const Neighbours horizontal = columns.neighbours(column, sample % columns.samples);
    const bool is_inside = vertical.count > 0 && horizontal.count > 0;
    for (int corner = 0; corner < 4; ++corner) {
      const int y = corner / 2;
      const int x = corner % 2;
      const double term = is_inside ? vertical.weights[y] * horizontal.weights[x] *
                                          image[vertical.indices[y] * columns.length + horizontal.indices[x]]
                                    : 0;
      result = takes_maximum ? std::max(result, term) : result + term / count;
    }
  }
  return result;
}

template <typename T>
void align_planes(const Regions& regions, const Frame& frame, int64_t begin, int64_t end) {
  const int64_t bins = regions.output[2] * regions.output[3];
  for (int64_t plane = begin; plane < end; ++plane) {
    const int64_t region = plane / regions.input[1];
    const T* box = frame.input<T>(1) + 4 * region;
    const T* image =
        frame.input<T>(0) +
        regions.plane_offset(static_cast<double>(frame.input<int64_t>(2)[region]), plane % regions.input[1]);
    const Bins rows(regions, box[1], box[3], 2);
    const Bins columns(regions, box[0], box[2], 3);
    for (int64_t bin = 0; bin < bins; ++bin) {
      frame.output<T>()[plane * bins + bin] = static_cast<T>(pool_bin(
          image, rows, bin / regions.output[3], columns, bin % regions.output[3], regions.takes_maximum));
    }
  }
}

// The elements [first, end) of an axis that one of MaxRoiPool's bins covers.
std::pair<int64_t, int64_t> covered(const Regions& regions, double low, double high, int axis, int64_t bin) {
  const double start = std::round(low * regions.scale);
  const float width = static_cast<float>(std::max(std::round(high * regions.scale) - start + 1, 1.0)) /
                      static_cast<float>(regions.output[axis]);
  const auto inside = [&](double position) {
    return position > 0 ? static_cast<int64_t>(std::min(position, static_cast<double>(regions.input[axis])))
                        : 0;
  };
  return {inside(start + std::floor(static_cast<float>(bin) * width)),
          inside(start + std::ceil(static_cast<float>(bin + 1) * width))};
}

template <typename T>
void pool_planes(const Regions& regions, const Frame& frame, int64_t begin, int64_t end) {
  const int64_t bins = regions.output[2] * regions.output[3];
  for (int64_t item = begin * bins; item < end * bins; ++item) {
    const T* box = frame.input<T>(1) + 5 * (item / bins / regions.input[1]);
    const T* image = frame.input<T>(0) + regions.plane_offset(box[0], item / bins % regions.input[1]);
    const auto [top, bottom] = covered(regions, box[2], box[4], 2, item % bins / regions.output[3]);
    const auto [left, right] = covered(regions, box[1], box[3], 3, item % regions.output[3]);
    T best = top < bottom && left < right ? kLeast<T> : 0;
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column)
        best = std::max(best, image[row * regions.input[3] + column]);
    }
    frame.output<T>()[item] = best;
  }
}

Kernel bind_regions(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.input(0).dtype;
  binding.expect_dtype(dtype, inputs_at(1));
  binding.expect_dtype(DType::kInt64, inputs_at(2));
  const Regions regions{
      binding.input(0).shape,
      binding.output().shape,
      attributes.real("spatial_scale", 1),
      attributes.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0,
      attributes.choice("mode", {"avg", "max"}) == 1,
      attributes.integer("sampling_ratio", 0)};
  const auto function = choose_real(dtype, [&]<typename T>(T) {
    return binding.node().is("RoiAlign") ? &align_planes<T> : &pool_planes<T>;
  });
  return over_ranges("region pool", function, regions, regions.output[0] * regions.output[1],
                     64 * regions.output[2] * regions.output[3]);
}

constexpr Entry kSamplingEntries[] = {
    {"GridSample", bind_grid_sample},         {"MaxRoiPool", bind_regions},       {"RoiAlign", bind_regions},
    {"doppio.PixelSample", bind_grid_sample}, {"doppio.Resample", bind_resample},
};

}  // namespace

Family sampling() { return kSamplingEntries; }

}  // namespace doppio::cpu::plain
