#include "models/checkpoint.h"

#include <sys/stat.h>

#include "core/error.h"
#include "formats/gguf/reader.h"
#include "models/checkpoint_index.h"
#include "models/folder/conversion.h"
#include "models/gguf/dialect.h"

namespace doppio::models {
namespace {

bool is_folder(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

CheckpointIndex index_folder(const std::string& path, Part part) {
  hub::Folder folder(path);
  CheckpointIndex index;
  Checkpoint& header = index.header;
  Layout layout;
  folder.use_json("config.json", [&](Json root) {
    header.config = std::make_shared<const Json>(std::move(root));
    layout = Conversion(*header.config, family_of(header), index).run();
  });
  const Family& family = family_of(header);
  layout.keeps_draft_head = part == Part::kWithDraftHead && !family.names.draft_head.empty();
  convert_weights(folder, family, layout, index);
  if (family.rearrange != nullptr) family.rearrange(index);
  if (family.decoder != nullptr && gives_logits(part)) {
    if (!layout.is_tied && !index.tensors.contains("output.weight"))
      fail(Fault::kInvalidFile, "\"lm_head.weight\" is missing, but config.json does not tie the embeddings");
    convert_generation_config(folder, layout.tokens, header.metadata);
    tokenizers::convert_tokenizer(folder, layout.tokens, header.metadata);
  }
  header.files = folder.files();
  return index;
}

}  // namespace

CheckpointIndex index_checkpoint(const std::string& path, Part part) {
  if (is_folder(path)) return index_folder(path, part);
  gguf::Contents contents = gguf::read(path);
  CheckpointIndex index = {{std::move(contents.metadata), {}, {}, std::move(contents.files)}, {}};
  for (const auto& entry : contents.tensors) {
    index.tensors[entry.first] = {entry.second.shape, [tensor = entry.second] { return tensor; }};
  }
  translate_dialect(index);
  return index;
}

Checkpoint open_checkpoint(const std::string& path, Part part) {
  CheckpointIndex index = index_checkpoint(path, part);
  for (const auto& [name, pending] : index.tensors) index.header.tensors[name] = pending.read();
  return std::move(index.header);
}

bool is_language_model(const std::string& path) {
  try {
    const Family* family = is_folder(path)
                               ? find_model_type(Json::read(path + "/config.json").string("model_type"))
                               : find_architecture(gguf::read_architecture(path));
    return family == nullptr || family->decoder != nullptr;
  } catch (const Error&) {
    return true;  // Whatever opens it next will say why it cannot.
  }
}

}  // namespace doppio::models
