// Each family of plain kernels has a file in this folder, and a row in plain.cc.
#pragma once

#include <span>
#include <string_view>

#include "runtime/kernel.h"

namespace doppio::cpu::plain {

struct Entry {
  std::string_view op;
  Kernel (*bind)(const Binding&) = nullptr;
  DynamicKernel dynamic = nullptr;
};

using Family = std::span<const Entry>;

Family classical();
Family elementwise();
Family experts();
Family generators();
Family indexing();
Family language();
Family linear_attention();
Family lookup();
Family movement();
Family patterns();
Family pooling();
Family products();
Family recurrent();
Family reduction();
Family sampling();
Family selection();
Family sequences();
Family slots();
Family ttt();
Family sparse_attention();
Family strings();
Family transforms();
Family updates();

// An element-wise operator needs no entry: its row in unary.cc or binary.cc is enough.
Kernel bind_row_function(const Binding& binding);

template <typename Geometry>
using RangeFunction = void (*)(const Geometry&, const Frame&, int64_t begin, int64_t end);

// A kernel that shares `count` items, each costing about `cost` additions, between threads. It is empty if
// `function` is null.
template <typename Geometry>
Kernel over_ranges(const char* name, RangeFunction<Geometry> function, const Geometry& geometry,
                   int64_t count, int64_t cost) {
  if (function == nullptr) return {};
  const auto run = [=](const Frame& frame) {
    frame.threads.for_ranges(count, cost + 1,
                             [&](int64_t begin, int64_t end) { function(geometry, frame, begin, end); });
  };
  return {.name = name, .run = run};
}

}  // namespace doppio::cpu::plain
