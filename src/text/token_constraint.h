// Which tokens may come next in one generated text.
#pragma once

#include <cstdint>
#include <span>

namespace doppio {

// One thread at a time may use one. Either function may fail at a limit, which ends only that text.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Bit t % 32 of word t / 32 allows token t, and a token past the last word is not allowed. Empty allows
  // all. It may be asked again, and is valid until accept().
  virtual std::span<const uint32_t> allowed() = 0;

  virtual void accept(int32_t token) = 0;
};

}  // namespace doppio
