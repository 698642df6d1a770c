// A mapping of a file that survives the file's truncation.
#pragma once

#include <atomic>
#include <cstddef>

namespace doppio {

// Reading a mapped page that the file no longer has raises SIGBUS. The first of these installs a handler for
// that signal, which turns such a mapping into zeros and sets its flag. It passes any other SIGBUS on.
class GuardedMapping {
 public:
  // The mapping is private, so writes never reach the file. `is_lost` must outlive it.
  GuardedMapping(int descriptor, size_t size, bool is_writable, std::atomic<bool>& is_lost);
  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;
  ~GuardedMapping();

  std::byte* data() const { return data_; }

  struct Slot;

 private:
  Slot& slot_;
  std::byte* data_;
  size_t size_;
};

}  // namespace doppio
