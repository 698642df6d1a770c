// Protobuf's wire format, for what the generated classes cannot do: leaving weights in the file, and
// reading fields that are newer than the system's libonnx.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::onnx_format {

// Where a tensor's raw_data lies in the model file.
struct FileRange {
  uint64_t offset;
  uint64_t size;
};

// A copy of a serialised ModelProto in which the contents of every raw_data are replaced by their FileRange.
// Fails if the message is truncated or malformed, or if its graphs nest deeper than `nesting_limit`.
std::string strip_raw_data(std::string_view model, uint32_t nesting_limit);

// The contents of each length-delimited field of `message` that has this number.
std::vector<std::string_view> find_fields(std::string_view message, uint32_t number);

}  // namespace doppio::onnx_format
