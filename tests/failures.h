// Expecting an error.
#pragma once

#include <gtest/gtest.h>

#include "core/error.h"
#include "core/function_ref.h"

namespace doppio {

// The message of the error that `action` must fail with.
inline std::string message_of(Fault fault, FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), fault) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing failed";
  return {};
}

}  // namespace doppio
