// What a grammar may cost. docs/structured-output.md states each.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::grammar {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr int kMaxNesting = 128;  // Of groups in a source, and of a schema's JSON.
constexpr uint32_t kMaxCount = 1'000'000'000;
constexpr uint32_t kMaxDistinctItems = 1024;

// Of expressions that wait for the same byte, one inside another. It bounds the use of the stack.
constexpr int kMaxExpressionDepth = 512;

// For compiling, and again for each token. A step allocates at most about eight bytes.
constexpr size_t kMaxSteps = size_t{1} << 24;

// What a grammar's states and masks may grow by before they are dropped.
constexpr size_t kMaxCacheBytes = size_t{16} << 20;

}  // namespace doppio::grammar
