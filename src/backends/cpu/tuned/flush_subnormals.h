// Many CPUs take a hundred cycles for a product with a subnormal number, and trained weights are full of
// them.
#pragma once

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace doppio::cpu::tuned {

// While it lives, this thread reads and writes subnormal numbers as zero. Then the mode is restored.
class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

#if defined(__SSE2__)
  FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | kFlushToZero | kReadAsZero); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000;
  static constexpr unsigned kReadAsZero = 0x0040;

  unsigned saved_;
#else
  FlushSubnormals() = default;
#endif
};

}  // namespace doppio::cpu::tuned
