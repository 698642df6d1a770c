// Keeping the heap from holding memory that is free.
#pragma once

#include <malloc.h>

#include <thread>

namespace doppio::serve {

// glibc would spread the connections' threads over eight arenas for each core, and each arena keeps up to 64
// MiB at its end that nothing can make it return.
inline void limit_arenas() {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, static_cast<int>(std::thread::hardware_concurrency()));
#endif
}

// glibc also keeps what is freed between blocks that are in use.
inline void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace doppio::serve
