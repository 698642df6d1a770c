// For the fuzzers that go below the API.
#pragma once

#include <cstdlib>

#include "core/error.h"
#include "core/function_ref.h"

// Bad input may be an error, but never an internal one.
inline void attempt(doppio::FunctionRef<void()> read) {
  try {
    read();
  } catch (const doppio::Error& error) {
    if (error.fault() == doppio::Fault::kInternal) std::abort();
  }
}
