#include "llm/checkpoint.h"

#include <sys/stat.h>

#include "formats/gguf/reader.h"
#include "llm/checkpoint_index.h"
#include "llm/dialects.h"
#include "llm/hugging_face/folder.h"

namespace doppio::llm {
namespace {

bool is_folder(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

CheckpointIndex index_folder(const std::string& path) {
  hugging_face::Folder folder(path);
  CheckpointIndex index;
  hugging_face::Layout layout = hugging_face::convert_config(folder, index);
  hugging_face::convert_weights(folder, layout, index);
  hugging_face::convert_generation_config(folder, layout, index.header.metadata);
  hugging_face::convert_tokenizer(folder, layout, index.header.metadata);
  index.header.files = folder.files();
  return index;
}

}  // namespace

CheckpointIndex index_checkpoint(const std::string& path) {
  if (is_folder(path)) return index_folder(path);
  gguf::Contents contents = gguf::read(path);
  CheckpointIndex index = {{std::move(contents.metadata), {}, std::move(contents.files)}, {}};
  for (const auto& entry : contents.tensors) {
    index.tensors[entry.first] = {entry.second.shape, [tensor = entry.second] { return tensor; }};
  }
  translate_dialect(index);
  return index;
}

Checkpoint open_checkpoint(const std::string& path) {
  CheckpointIndex index = index_checkpoint(path);
  for (const auto& [name, pending] : index.tensors) index.header.tensors[name] = pending.read();
  return std::move(index.header);
}

}  // namespace doppio::llm
