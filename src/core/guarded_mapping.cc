#include "core/guarded_mapping.h"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "core/error.h"

namespace doppio {

// The handler can take no lock, so slots form a list that only grows, and a free one is used again.
struct GuardedMapping::Slot {
  std::atomic<bool> is_taken = true;
  std::atomic<std::byte*> data = nullptr;  // Set last and cleared first.
  std::atomic<size_t> size = 0;
  std::atomic<std::atomic<bool>*> is_lost = nullptr;
  Slot* next = nullptr;
};

namespace {

using Slot = GuardedMapping::Slot;

std::atomic<Slot*> first_slot = nullptr;
struct sigaction earlier_action;

bool replace_with_zeros(const void* address) {
  for (const Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    std::byte* data = slot->data;
    const size_t size = slot->size;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data);
    if (data == nullptr || offset >= size || slot->data != data) continue;
    *slot->is_lost = true;
    constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    return mmap(data, size, PROT_READ | PROT_WRITE, kZeros, -1, 0) != MAP_FAILED;
  }
  return false;
}

void handle_bus_error(int number, siginfo_t* info, void* context) {
  const int saved = errno;
  const bool is_handled = info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr);
  errno = saved;
  if (is_handled) return;
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) return earlier_action.sa_sigaction(number, info, context);
  if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN)
    return earlier_action.sa_handler(number);
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

void install_handler() {
  static std::atomic_flag is_installed;
  if (is_installed.test_and_set()) return;
  struct sigaction action {};
  action.sa_sigaction = handle_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, &earlier_action);
}

Slot& take_slot() {
  for (Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    if (!slot->is_taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot{.next = first_slot};
  while (!first_slot.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

}  // namespace

GuardedMapping::GuardedMapping(int descriptor, size_t size, bool is_writable, std::atomic<bool>& is_lost)
    : slot_(take_slot()), size_(size) {
  install_handler();
  void* address = mmap(nullptr, size, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) {
    slot_.is_taken = false;
    fail(Fault::kIo, "cannot map: {}", std::generic_category().message(errno));
  }
  slot_.size = size;
  slot_.is_lost = &is_lost;
  slot_.data = data_ = static_cast<std::byte*>(address);
}

GuardedMapping::~GuardedMapping() {
  slot_.data = nullptr;
  munmap(data_, size_);
  slot_.is_taken = false;
}

}  // namespace doppio
