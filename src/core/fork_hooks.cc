// Two locks are not in the source: the compiler's around a function's static variable while it is
// initialised, and the dynamic loader's. The linker's --wrap sends the library's and the modules' calls for
// them here.
#include "core/fork.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

int __real___cxa_guard_acquire(void* guard);
void __real___cxa_guard_release(void* guard);
void __real___cxa_guard_abort(void* guard);
void* __real_dlopen(const char* path, int mode);

// The compiler makes its calls too late for link-time optimisation to see them, hence `used`.
[[gnu::used]] int __wrap___cxa_guard_acquire(void* guard) {
  doppio::enter_critical_section();
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) doppio::leave_critical_section();
  return must_initialize;
}

[[gnu::used]] void __wrap___cxa_guard_release(void* guard) {
  __real___cxa_guard_release(guard);
  doppio::leave_critical_section();
}

[[gnu::used]] void __wrap___cxa_guard_abort(void* guard) {
  __real___cxa_guard_abort(guard);
  doppio::leave_critical_section();
}

[[gnu::used]] void* __wrap_dlopen(const char* path, int mode) {
  doppio::enter_critical_section();
  void* library = __real_dlopen(path, mode);
  doppio::leave_critical_section();
  return library;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
