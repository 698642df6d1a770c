#include "cli/output/elements.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio::cli {

bool is_floating(DType dtype) {
  return std::string_view(doppio_dtype_name(dtype)).find("float") != std::string_view::npos;
}

bool is_integer(DType dtype) {
  const std::string_view name = doppio_dtype_name(dtype);
  return name.starts_with("int") || name.starts_with("uint");
}

bool is_container(DType dtype) { return dtype >= DOPPIO_SEQUENCE; }

bool is_complex(DType dtype) { return dtype == DOPPIO_COMPLEX64 || dtype == DOPPIO_COMPLEX128; }

Tensor to_float64(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return tensor.convert(DOPPIO_FLOAT64);

  Shape shape = tensor.shape();
  shape.push_back(2);
  Tensor parts = Tensor::zeros(tensor.dtype() == DOPPIO_COMPLEX64 ? DOPPIO_FLOAT32 : DOPPIO_FLOAT64, shape);
  std::copy_n(static_cast<const char*>(tensor.bytes()), tensor.byte_count(),
              static_cast<char*>(parts.bytes()));
  return parts.convert(DOPPIO_FLOAT64);
}

std::string format_shape(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ",", size);
  return fmt::format("[{}]", text);
}

std::string format_type(const Tensor& tensor) {
  if (tensor.dtype() == DOPPIO_NONE) return "an empty optional";
  if (tensor.dtype() == DOPPIO_SEQUENCE) return fmt::format("a sequence of {}", tensor.size());
  if (tensor.dtype() == DOPPIO_MAP) return fmt::format("a map of {}", tensor.size());
  return doppio_dtype_name(tensor.dtype()) + format_shape(tensor.shape());
}

std::vector<std::string> format_elements(const Tensor& tensor, size_t count) {
  const DType dtype = tensor.dtype();
  const bool fits_float64 = dtype != DOPPIO_STRING && dtype != DOPPIO_INT64 && dtype != DOPPIO_UINT64;
  const Tensor numbers = fits_float64 ? to_float64(tensor) : Tensor();

  const auto format_element = [&](size_t index) -> std::string {
    if (dtype == DOPPIO_STRING) return fmt::format("\"{}\"", tensor.string(index));
    if (dtype == DOPPIO_INT64) return std::to_string(tensor.data<int64_t>()[index]);
    if (dtype == DOPPIO_UINT64) return std::to_string(tensor.data<uint64_t>()[index]);

    const double* values = numbers.data<double>();
    if (is_complex(dtype)) return fmt::format("{:g}{:+g}i", values[2 * index], values[2 * index + 1]);
    if (dtype == DOPPIO_BOOL) return values[index] != 0 ? "true" : "false";
    return is_integer(dtype) ? fmt::format("{:.0f}", values[index]) : fmt::format("{:g}", values[index]);
  };

  std::vector<std::string> elements(std::min(count, tensor.size()));
  for (size_t index = 0; index < elements.size(); ++index) elements[index] = format_element(index);
  return elements;
}

}  // namespace doppio::cli
