// Matrix products and convolution, as sums of scaled rows. Integers wrap.
#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"
#include "graph/window.h"

namespace doppio::cpu::plain {
namespace {

template <typename Choose>
auto choose_product(DType dtype, const Choose& choose) {
  if (dtype == DType::kInt32 || dtype == DType::kUint32) return choose(uint32_t{});
  if (dtype == DType::kInt64 || dtype == DType::kUint64) return choose(uint64_t{});
  return choose_real(dtype, choose);
}

template <typename T>
[[gnu::noinline]] void add_scaled(T scale, const T* source, int64_t source_step, T* target,
                                  int64_t target_step, int64_t count) {
  for (int64_t index = 0; index < count; ++index)
    target[index * target_step] += scale * source[index * source_step];
}

struct Product {
  Walk rows;  // Of the result, with the left row and the right matrix for each.
  int64_t depth;
  int64_t columns;
};

template <typename T>
void multiply_rows(const Product& product, const Frame& frame, int64_t begin, int64_t end) {
  product.rows.visit(begin, end, [&](int64_t first, const Walk::Offsets& offsets, int64_t count) {
    for (int64_t row = 0; row < count; ++row) {
      const T* left = frame.input<T>(0) + (offsets[0] + row * product.rows.steps()[0]) * product.depth;
      const T* right =
          frame.input<T>(1) + (offsets[1] + row * product.rows.steps()[1]) * product.depth * product.columns;
      T* result = frame.output<T>() + (first + row) * product.columns;
      std::fill_n(result, product.columns, T{0});
      for (int64_t index = 0; index < product.depth; ++index) {
        add_scaled(left[index], right + index * product.columns, 1, result, 1, product.columns);
      }
    }
  });
}

Kernel bind_matmul(const Binding& binding) {
  Shape left = binding.input(0).shape;
  Shape right = binding.input(1).shape;
  binding.expect_dtype(binding.output().dtype);
  const int64_t depth = left.back();
  const int64_t columns = right.size() > 1 ? right.back() : 1;
  left.pop_back();
  right.resize(std::max<size_t>(right.size(), 2) - 2);
  right.push_back(1);
  const Shape rows = *to_shape(broadcast(to_dims(left), to_dims(right)));

  const Product product{Walk(rows, {broadcast_strides(left, rows), broadcast_strides(right, rows)}), depth,
                        columns};
  const auto function =
      choose_product(binding.output().dtype, []<typename T>(T) { return &multiply_rows<T>; });
  return over_ranges("plain matmul", function, product, product.rows.size(), depth * columns / 4);
}

// One position in the kernel: the windows in which it lies inside the image, as (image, window) offsets.
struct Tap {
  int64_t index;
  Walk walk;
  int64_t image_offset;
  int64_t window_offset;
};

// Only the taps that some window has inside the image.
std::vector<Tap> taps_of(const Window& window) {
  const Integers image_strides = strides_of(window.input);
  const Integers window_strides = strides_of(window.output);
  const Integers kernel_strides = strides_of(window.kernel);
  std::vector<Tap> taps;
  for (int64_t index = 0, count = element_count(window.kernel); index < count; ++index) {
    Shape extent;
    Integers steps;
    int64_t image_offset = 0;
    int64_t window_offset = 0;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t stride = window.strides[axis];
      const int64_t shift = index / kernel_strides[axis] % window.kernel[axis] * window.dilations[axis] -
                            window.pads_begin[axis];
      const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), stride);
      const int64_t end =
          std::min(ceil_div(std::max<int64_t>(window.input[axis] - shift, 0), stride), window.output[axis]);
      if (first >= end) break;
      extent.push_back(end - first);
      steps.push_back(end - first > 1 ? stride * image_strides[axis] : 0);
      image_offset += (first * stride + shift) * image_strides[axis];
      window_offset += first * window_strides[axis];
    }
    if (std::ssize(extent) == window.rank())
      taps.push_back({index, Walk(extent, {steps, window_strides}), image_offset, window_offset});
  }
  return taps;
}

struct Sliding {
  explicit Sliding(const Window& window)
      : taps(taps_of(window)),
        kernel_size(element_count(window.kernel)),
        image_size(element_count(window.input)),
        window_count(element_count(window.output)) {}

  std::vector<Tap> taps;
  int64_t kernel_size;
  int64_t image_size;
  int64_t window_count;
};

struct Convolution {
  Sliding sliding;
  int64_t filters;
  int64_t filters_per_group;
  int64_t channels_per_group;
};

template <typename T>
void convolve_planes(const Convolution& convolution, const Frame& frame, int64_t begin, int64_t end) {
  const Sliding& sliding = convolution.sliding;
  for (int64_t plane = begin; plane < end; ++plane) {
    const int64_t filter = plane % convolution.filters;
    const int64_t first_channel = plane / convolution.filters_per_group * convolution.channels_per_group;
    T* result = frame.output<T>() + plane * sliding.window_count;
    std::fill_n(result, sliding.window_count,
                frame.input<T>(2) != nullptr ? frame.input<T>(2)[filter] : T{0});
    for (int64_t channel = 0; channel < convolution.channels_per_group; ++channel) {
      const T* image = frame.input<T>(0) + (first_channel + channel) * sliding.image_size;
      const T* weights =
          frame.input<T>(1) + (filter * convolution.channels_per_group + channel) * sliding.kernel_size;
      for (const Tap& tap : sliding.taps) {
        tap.walk.visit([&](int64_t /*element*/, const Walk::Offsets& offsets, int64_t count) {
          add_scaled(weights[tap.index], image + tap.image_offset + offsets[0], tap.walk.steps()[0],
                     result + tap.window_offset + offsets[1], tap.walk.steps()[1], count);
        });
      }
    }
  }
}

Kernel bind_conv(const Binding& binding) {
  const Shape& input = binding.input(0).shape;
  const Shape& weight = binding.input(1).shape;
  binding.expect_dtype(binding.output().dtype);
  Window window =
      resolve_window(binding.attributes(), std::span(input).subspan(2), std::span(weight).subspan(2));
  // Without channels, no file had to hold a kernel of this size.
  if (weight[1] == 0) window.kernel.assign(window.kernel.size(), 1);
  const Convolution convolution{Sliding(window), weight[0],
                                weight[0] / binding.attributes().integer("group", 1), weight[1]};
  const auto function =
      choose_product(binding.output().dtype, []<typename T>(T) { return &convolve_planes<T>; });
  const int64_t cost = checked_multiply(convolution.sliding.window_count, element_count(weight) / weight[0]);
  return over_ranges("plain convolution", function, convolution, input[0] * weight[0], cost);
}

template <typename T>
void add_up_columns(const Sliding& sliding, const Frame& frame, int64_t begin, int64_t end) {
  for (int64_t plane = begin; plane < end; ++plane) {
    T* image = frame.output<T>() + plane * sliding.image_size;
    std::fill_n(image, sliding.image_size, T{0});
    for (const Tap& tap : sliding.taps) {
      const T* column = frame.input<T>(0) + (plane * sliding.kernel_size + tap.index) * sliding.window_count;
      tap.walk.visit([&](int64_t /*element*/, const Walk::Offsets& offsets, int64_t count) {
        add_scaled(T{1}, column + tap.window_offset + offsets[1], tap.walk.steps()[1],
                   image + tap.image_offset + offsets[0], tap.walk.steps()[0], count);
      });
    }
  }
}

Kernel bind_col2im(const Binding& binding) {
  const Shape& output = binding.output().shape;
  Window window = resolve_window(binding.attributes(), std::span(output).subspan(2),
                                 binding.input(2).constant.to_integers());
  if (binding.input(0).size() == 0) window.kernel.assign(window.kernel.size(), 1);
  const Sliding sliding(window);
  const auto function =
      choose_product(binding.output().dtype, []<typename T>(T) { return &add_up_columns<T>; });
  return over_ranges("col2im", function, sliding, output[0] * output[1],
                     sliding.kernel_size * sliding.window_count);
}

constexpr Entry kProductsEntries[] = {{"Col2Im", bind_col2im}, {"Conv", bind_conv}, {"MatMul", bind_matmul}};

}  // namespace

Family products() { return kProductsEntries; }

}  // namespace doppio::cpu::plain
