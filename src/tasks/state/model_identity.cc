#include "tasks/state/model_identity.h"

#include "core/file_ledger.h"
#include "core/file_watch.h"
#include "tasks/state/digest.h"

namespace doppio::tasks::state {
namespace {

void add_tensor(Digest& digest, std::string_view name, const Tensor& tensor, float scale) {
  const Tensor made = tensor.transient();
  digest.add(bytes_of(text("{} {} {}\n", name, made.byte_count(), scale)));
  digest.add({made.bytes(), made.byte_count()});
}

}  // namespace

ModelIdentity::ModelIdentity(const models::Checkpoint& checkpoint, const models::Adapter& adapter)
    : paths_(checkpoint.files) {
  for (const std::string& path : paths_)
    files_.push_back(within(path, [&] { return MappedFile::open(path); }));
  Digest digest;
  for (const auto& [name, update] : adapter.updates) {
    add_tensor(digest, name, update.down, update.scale);
    add_tensor(digest, name, update.up, update.scale);
  }
  if (!adapter.updates.empty()) adapter_digest_ = digest.hex();

  Digest settings;
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    if (value.rank() == 0 && value.dtype() != DType::kString) add_tensor(settings, key, value, 1);
  }
  settings_digest_ = settings.hex();
}

// The files' digests are sorted, so that the order in which a release reads them does not matter.
std::string ModelIdentity::digest(const std::function<bool()>& cancelled) const {
  constexpr size_t kBytesBetweenPolls = 256 << 20;
  if (const std::lock_guard lock(mutex_); !digest_.empty()) return digest_;
  std::set<std::string> parts;
  for (const auto& file : files_) {
    Digest part;
    for (Bytes rest = file->bytes(); !rest.empty();) {
      if (cancelled && cancelled()) fail(Fault::kCancelled, "the run was cancelled");
      const Bytes piece = rest.first(std::min(rest.size(), kBytesBetweenPolls));
      part.add_mapped(*file, piece);
      rest = rest.subspan(piece.size());
    }
    if (file->watch()) file->watch()->expect_unchanged();
    parts.insert(part.hex());
  }
  Digest whole;
  for (const std::string& part : parts) whole.add(bytes_of(part));
  const std::lock_guard lock(mutex_);
  return digest_ = whole.hex();
}

void ModelIdentity::add_to_ledger() const {
  for (const std::string& path : paths_) FileLedger::add_input(path);
}

std::string digest_of_weights(const models::Checkpoint& checkpoint) {
  Digest digest;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    add_tensor(digest, name, tensor.bytes, tensor.scale);
    tensor.bytes.drop_pages();
  }
  return digest.hex();
}

}  // namespace doppio::tasks::state
