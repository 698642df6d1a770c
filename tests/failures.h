// Expecting an error.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "core/error.h"

namespace doppio {

// The message of the error that `action` must fail with.
inline std::string message_of(Fault fault, const std::function<void()>& action) {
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
