#include "runtime/recycler.h"

#include <array>
#include <utility>

#include "core/fork.h"
#include "core/memory.h"

namespace doppio {
namespace {

constexpr size_t kLeastRecycledBytes = size_t{1} << 20;
constexpr size_t kMostSpares = 8;

}  // namespace

struct Recycler::Spares {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  // If none fits, the sizes have changed, and all are let go.
  Block take(size_t bytes) {
    const std::lock_guard lock(mutex);
    for (Block& block : blocks) {
      if (block.bytes >= bytes && block.bytes - bytes <= bytes / 4) return std::exchange(block, {});
    }
    blocks = {};
    return {allocate_bytes(bytes), bytes};
  }

  void put(Block freed) {
    const std::lock_guard lock(mutex);
    for (Block& block : blocks) {
      if (!block.memory) std::swap(block, freed);
    }
  }

  Mutex mutex;
  std::array<Block, kMostSpares> blocks;
};

Recycler::Recycler() : spares_(std::make_shared<Spares>()) {}

Tensor Recycler::allocate(DType dtype, const Shape& shape) {
  if (is_boxed(dtype) || byte_count(dtype, shape) < kLeastRecycledBytes)
    return Tensor::allocate(dtype, shape);
  Spares::Block block = spares_->take(byte_count(dtype, shape));
  std::byte* data = block.memory.get();
  auto give_back = [block = std::move(block), home = std::weak_ptr(spares_)](const void*) mutable {
    if (const std::shared_ptr<Spares> spares = home.lock()) spares->put(std::move(block));
  };
  return Tensor::wrap(dtype, shape, data, std::shared_ptr<const void>(data, std::move(give_back)));
}

}  // namespace doppio
