// Determinants and Fourier transforms, by Eigen, in float64. Eigen allocates its own work space.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/LU>
#include <unsupported/Eigen/FFT>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

using Complex = std::complex<double>;

Kernel bind_det(const Binding& binding) {
  const Operand& input = binding.input(0);
  if (input.dtype != DType::kFloat32 && input.dtype != DType::kFloat64) return {};
  const auto run = [dtype = input.dtype, order = input.shape.back(),
                    count = binding.output().size()](const Frame& frame) {
    Eigen::MatrixXd matrix(order, order);
    for (int64_t index = 0; index < count; ++index) {
      convert_elements(frame.input(0) + index * matrix.size() * element_size(dtype), dtype, matrix.data(),
                       DType::kFloat64, matrix.size());
      const double determinant = order == 0 ? 1 : matrix.fullPivLu().determinant();
      convert_elements(&determinant, DType::kFloat64, frame.output() + index * element_size(dtype), dtype, 1);
    }
  };
  return {.name = "determinant", .run = run};
}

constexpr int64_t kLongestTransform = 1 << 26;

void transform(Eigen::FFT<double>& engine, const std::vector<Complex>& signal, std::vector<Complex>& spectrum,
               bool is_inverse) {
  const int64_t length = std::ssize(signal);
  const bool is_real =
      std::all_of(signal.begin(), signal.end(), [](const Complex& value) { return value.imag() == 0; });
  if (length == 1) {
    spectrum = signal;
  } else if (is_inverse) {
    engine.inv(spectrum.data(), signal.data(), length);
  } else {
    engine.fwd(spectrum.data(), signal.data(), length);
  }
  // Rounding would otherwise give these a sign, and so flip a phase between pi and -pi.
  if (is_real) spectrum[0].imag(0);
  if (is_real && length % 2 == 0) spectrum[length / 2].imag(0);
}

// The lanes leave out the last axis, which holds one or two parts of each number.
struct Fourier {
  Lanes source;
  Lanes target;
  int64_t source_parts;
  int64_t target_parts;
  int64_t length;
  bool is_inverse;
};

template <typename T>
void transform_lanes(const Fourier& fourier, const Frame& frame, int64_t begin, int64_t end) {
  Eigen::FFT<double> engine;
  std::vector<Complex> signal(fourier.length);
  std::vector<Complex> spectrum(fourier.length);
  for (int64_t lane = begin; lane < end; ++lane) {
    std::fill(signal.begin(), signal.end(), 0.0);
    for (int64_t index = 0, first = fourier.source.first(lane);
         index < std::min(fourier.length, fourier.source.length); ++index) {
      const T* parts = frame.input<T>(0) + (first + index * fourier.source.inner) * fourier.source_parts;
      signal[index] = Complex(parts[0], fourier.source_parts == 2 ? parts[1] : 0);
    }
    for (int64_t index = fourier.length / 2 + 1; index < fourier.length && fourier.target_parts == 1; ++index)
      signal[index] = std::conj(signal[fourier.length - index]);
    transform(engine, signal, spectrum, fourier.is_inverse);
    for (int64_t index = 0, first = fourier.target.first(lane); index < fourier.target.length; ++index) {
      T* parts = frame.output<T>() + (first + index * fourier.target.inner) * fourier.target_parts;
      parts[0] = static_cast<T>(spectrum[index].real());
      if (fourier.target_parts == 2) parts[1] = static_cast<T>(spectrum[index].imag());
    }
  }
}

Kernel bind_dft(const Binding& binding) {
  const Shape& input = binding.input(0).shape;
  const Shape& output = binding.output().shape;
  const auto integer_at = [&](size_t index, int64_t fallback) {
    return binding.has(index) ? binding.input(index).constant.to_integers()[0] : fallback;
  };
  const int axis = normalize_axis(integer_at(2, -2), std::ssize(input));
  const int64_t length = integer_at(1, output.back() == 1 ? output[axis] : input[axis]);
  if (length > kLongestTransform) fail(Fault::kLimit, "a transform of {} points is too long", length);
  const Fourier fourier{Lanes({input.begin(), input.end() - 1}, axis),
                        Lanes({output.begin(), output.end() - 1}, axis),
                        input.back(),
                        output.back(),
                        length,
                        binding.attributes().flag("inverse")};
  const auto function =
      choose_real(binding.output().dtype, []<typename T>(T) { return &transform_lanes<T>; });
  return over_ranges("fft", function, fourier, fourier.target.count(), 32 * length);
}

struct ShortTime {
  int64_t samples;
  int64_t parts;
  int64_t step;
  int64_t length;
  int64_t frames;
  int64_t bins;
  bool has_window;
};

// The window is applied in float64. Rounded samples would now and then cancel to a bin of exactly 0, and a
// model that takes phases as Atan(Div(imaginary, real)) would give NaN from there on.
template <typename T>
void transform_frames(const ShortTime& sizes, const Frame& frame, int64_t begin, int64_t end) {
  Eigen::FFT<double> engine;
  std::vector<Complex> signal(sizes.length);
  std::vector<Complex> spectrum(sizes.length);
  for (int64_t row = begin; row < end; ++row) {
    const T* parts = frame.input<T>(0) +
                     (row / sizes.frames * sizes.samples + row % sizes.frames * sizes.step) * sizes.parts;
    for (int64_t index = 0; index < sizes.length; ++index, parts += sizes.parts) {
      const double weight = sizes.has_window ? frame.input<T>(2)[index] : 1;
      signal[index] = Complex(parts[0] * weight, sizes.parts == 2 ? parts[1] * weight : 0);
    }
    transform(engine, signal, spectrum, false);
    T* target = frame.output<T>() + 2 * row * sizes.bins;
    for (int64_t bin = 0; bin < sizes.bins; ++bin) {
      target[2 * bin] = static_cast<T>(spectrum[bin].real());
      target[2 * bin + 1] = static_cast<T>(spectrum[bin].imag());
    }
  }
}

Kernel bind_stft(const Binding& binding) {
  const Operand& signal = binding.input(0);
  const Shape& output = binding.output().shape;
  const int64_t length = binding.has(3)   ? binding.input(3).constant.to_integers()[0]
                         : binding.has(2) ? binding.input(2).size()
                                          : signal.shape[1];
  if (length > kLongestTransform || (binding.has(2) && binding.input(2).dtype != signal.dtype)) return {};
  const ShortTime sizes = {.samples = signal.shape[1],
                           .parts = signal.shape.size() == 3 ? signal.shape[2] : 1,
                           .step = binding.input(1).constant.to_integers()[0],
                           .length = length,
                           .frames = output[1],
                           .bins = output[2],
                           .has_window = binding.has(2)};
  const auto function = choose_real(signal.dtype, []<typename T>(T) { return &transform_frames<T>; });
  return over_ranges("fft", function, sizes, output[0] * sizes.frames, 32 * length);
}

constexpr Entry kTransformsEntries[] = {{"DFT", bind_dft}, {"Det", bind_det}, {"STFT", bind_stft}};

}  // namespace

Family transforms() { return kTransformsEntries; }

}  // namespace doppio::cpu::plain
