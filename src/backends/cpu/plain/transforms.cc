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

// The lanes leave out the last axis, which holds one or two parts of each number.
struct Fourier {
  Lanes source;
  Lanes target;
  int64_t source_parts;
  int64_t target_parts;
  int64_t length;
  bool is_inverse;
};

void transform(const Fourier& fourier, Eigen::FFT<double>& engine, std::vector<Complex>& signal,
               std::vector<Complex>& spectrum) {
  const int64_t length = fourier.length;
  const bool is_real =
      std::all_of(signal.begin(), signal.end(), [](const Complex& value) { return value.imag() == 0; });
  for (int64_t index = length / 2 + 1; index < length && fourier.target_parts == 1; ++index)
    signal[index] = std::conj(signal[length - index]);
  if (length == 1) {
    spectrum = signal;
  } else if (fourier.is_inverse) {
    engine.inv(spectrum.data(), signal.data(), length);
  } else {
    engine.fwd(spectrum.data(), signal.data(), length);
  }
  // Rounding would otherwise give these a sign, and so flip a phase between pi and -pi.
  if (is_real) spectrum[0].imag(0);
  if (is_real && length % 2 == 0) spectrum[length / 2].imag(0);
}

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
    transform(fourier, engine, signal, spectrum);
    for (int64_t index = 0, first = fourier.target.first(lane); index < fourier.target.length; ++index) {
      T* parts = frame.output<T>() + (first + index * fourier.target.inner) * fourier.target_parts;
      parts[0] = static_cast<T>(spectrum[index].real());
      if (fourier.target_parts == 2) parts[1] = static_cast<T>(spectrum[index].imag());
    }
  }
}

Kernel bind_dft(const Binding& binding) {
  constexpr int64_t kLongest = 1 << 26;
  const Shape& input = binding.input(0).shape;
  const Shape& output = binding.output().shape;
  const auto integer_at = [&](size_t index, int64_t fallback) {
    return binding.has(index) ? binding.input(index).constant.to_integers()[0] : fallback;
  };
  const int axis = normalize_axis(integer_at(2, -2), std::ssize(input));
  const int64_t length = integer_at(1, output.back() == 1 ? output[axis] : input[axis]);
  if (length > kLongest) fail(Fault::kLimit, "a transform of {} points is too long", length);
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

constexpr Entry kTransformsEntries[] = {{"DFT", bind_dft}, {"Det", bind_det}};

}  // namespace

Family transforms() { return kTransformsEntries; }

}  // namespace doppio::cpu::plain
