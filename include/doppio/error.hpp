// The exception that the C++ API throws. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_ERROR_HPP_
#define DOPPIO_ERROR_HPP_

#include <doppio/doppio.h>

#include <stdexcept>
#include <string>

namespace doppio {
inline namespace v1 {

// What a C function's failure becomes.
class Error : public std::runtime_error {
 public:
  Error(doppio_status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  doppio_status status() const noexcept { return status_; }

 private:
  doppio_status status_;
};

namespace detail {

inline void check(doppio_status status) {
  if (status != DOPPIO_OK) throw Error(status, doppio_last_error());
}

}  // namespace detail
}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_ERROR_HPP_
