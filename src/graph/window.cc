#include "graph/window.h"

#include "core/error.h"

namespace doppio {
namespace {

enum Padding { kExplicit, kValid, kSameUpper, kSameLower };

// Keeps every product of two of a window's numbers inside 64 bits.
constexpr int64_t kLargest = (int64_t{1} << 31) - 1;

Integers read_list(const Attributes& attributes, const char* name, size_t count, int64_t least) {
  Integers list = attributes.integers(name, {});
  if (list.empty()) list.assign(count, least);
  if (list.size() != count) reject("attribute \"{}\" must have {} entries, not {}", name, count, list.size());
  for (const int64_t entry : list) {
    if (entry < least || entry > kLargest) reject("attribute \"{}\" cannot be {}", name, describe(list));
  }
  return list;
}

Padding read_padding(const Attributes& attributes) {
  if (attributes.string("auto_pad", "").empty()) return kExplicit;
  return static_cast<Padding>(attributes.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

// A window with its attributes read, but no sizes yet.
Window read_window(const Attributes& attributes, size_t rank) {
  Window window;
  window.strides = read_list(attributes, "strides", rank, 1);
  window.dilations = read_list(attributes, "dilations", rank, 1);
  Integers pads = read_list(attributes, "pads", 2 * rank, 0);
  if (read_padding(attributes) != kExplicit) pads.assign(2 * rank, 0);
  window.pads_begin.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
  window.pads_end.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  return window;
}

// Settles the padding of one axis, and returns its output size.
int64_t resolve_axis(const Attributes& attributes, Window& window, size_t axis, int64_t input,
                     int64_t kernel) {
  if (kernel < 1 || kernel > kLargest) reject("a kernel cannot have size {}", kernel);
  if (input < 0 || input > kLargest * kLargest / 2) reject("an image cannot have size {}", input);
  const int64_t stride = window.strides[axis];
  const int64_t extent = (kernel - 1) * window.dilations[axis] + 1;
  int64_t& begin = window.pads_begin[axis];
  int64_t& end = window.pads_end[axis];

  const Padding padding = read_padding(attributes);
  if (padding == kSameUpper || padding == kSameLower) {
    const int64_t output = ceil_div(input, stride);
    const int64_t total = std::max<int64_t>((output - 1) * stride + extent - input, 0);
    begin = padding == kSameUpper ? total / 2 : total - total / 2;
    end = total - begin;
    return output;
  }

  const int64_t rounding = padding == kExplicit && attributes.flag("ceil_mode") ? stride - 1 : 0;
  const int64_t room = input + begin + end - extent + rounding;
  if (room < -stride)
    reject("a window of {} does not fit in a padded size of {}", extent, input + begin + end);
  const int64_t output = (room + stride) / stride;
  // Rounding up never adds a window that starts beyond the input.
  const bool starts_outside =
      attributes.flag("ceil_mode") && output > 0 && (output - 1) * stride >= input + begin;
  return starts_outside ? output - 1 : output;
}

void check_ranks(size_t input, size_t kernel) {
  if (input != kernel) reject("the kernel has {} spatial dimensions, but the input has {}", kernel, input);
}

}  // namespace

Window Window::with_rank(int rank) const {
  Window window = *this;
  const size_t added = std::max(rank - this->rank(), 0);
  for (Integers* list : {&window.input, &window.output, &window.kernel, &window.strides, &window.dilations}) {
    list->insert(list->begin(), added, 1);
  }
  for (Integers* list : {&window.pads_begin, &window.pads_end}) list->insert(list->begin(), added, 0);
  return window;
}

Window resolve_window(const Attributes& attributes, std::span<const int64_t> input,
                      std::span<const int64_t> kernel) {
  check_ranks(input.size(), kernel.size());
  Window window = read_window(attributes, kernel.size());
  window.input.assign(input.begin(), input.end());
  window.kernel.assign(kernel.begin(), kernel.end());
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    window.output.push_back(resolve_axis(attributes, window, axis, input[axis], kernel[axis]));
  }
  return window;
}

Dims window_output(const Attributes& attributes, std::span<const Dim> input, std::span<const Dim> kernel) {
  check_ranks(input.size(), kernel.size());
  Window window = read_window(attributes, kernel.size());
  Dims output = unknown_dims(kernel.size());
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (!input[axis].is_known() || !kernel[axis].is_known()) continue;
    output[axis] = resolve_axis(attributes, window, axis, input[axis].value(), kernel[axis].value());
  }
  return output;
}

}  // namespace doppio
