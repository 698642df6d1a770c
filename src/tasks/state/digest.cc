#include "tasks/state/digest.h"

#include <xxhash.h>

#include "core/error.h"

namespace doppio::tasks::state {
namespace {

XXH3_state_t* xxh3_state(void* state) { return static_cast<XXH3_state_t*>(state); }

}  // namespace

Digest::Digest() : state_(XXH3_createState(), [](void* old) { XXH3_freeState(xxh3_state(old)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(xxh3_state(state_.get()));
}

void Digest::add(Bytes bytes) { XXH3_128bits_update(xxh3_state(state_.get()), bytes.data(), bytes.size()); }

void Digest::add_mapped(const MappedFile& file, Bytes range) {
  constexpr size_t kPieceBytes = 16 << 20;
  while (!range.empty()) {
    const Bytes piece = range.first(std::min(range.size(), kPieceBytes));
    add(piece);
    file.drop_pages(piece);
    range = range.subspan(piece.size());
  }
}

std::string Digest::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(xxh3_state(state_.get()));
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace doppio::tasks::state
