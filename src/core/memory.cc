#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"

namespace doppio {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t size) {
  const bool is_large = size >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, is_large ? kHugePage : kHostAlignment, size == 0 ? 1 : size) != 0) {
    fail(Fault::kLimit, "out of memory: cannot allocate {} bytes", size);
  }
#ifdef MADV_HUGEPAGE
  if (is_large) madvise(block, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(block), std::free};
}

std::shared_ptr<std::byte> allocate_zeros(size_t size) {
  size = std::max<size_t>(size, 1);
  void* block =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) fail(Fault::kLimit, "out of memory: cannot allocate {} bytes", size);
#ifdef MADV_NOHUGEPAGE
  madvise(block, size, MADV_NOHUGEPAGE);
#endif
  return {static_cast<std::byte*>(block), [size](std::byte* memory) { munmap(memory, size); }};
}

uint64_t physical_memory() {
  const long pages = sysconf(_SC_PHYS_PAGES);
  const long page_size = sysconf(_SC_PAGESIZE);
  if (pages <= 0 || page_size <= 0) return UINT64_MAX;
  return static_cast<uint64_t>(pages) * static_cast<uint64_t>(page_size);
}

}  // namespace doppio
