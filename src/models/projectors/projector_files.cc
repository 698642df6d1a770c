#include "models/projectors/projector_files.h"

#include <filesystem>

#include "formats/gguf/reader.h"
#include "models/dimensions.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::models {
namespace {

bool can_serve(const ProjectorKind& kind, const Checkpoint& model) {
  return std::ranges::count(kind.architectures, Settings(model).architecture()) != 0;
}

// Many models have Llama's architecture, and few have a token for images.
bool may_have_projector(const Checkpoint& model) {
  return model.metadata.has(tokenizers::keys::kTokens) &&
         std::ranges::any_of(projector_kinds(), [&](const ProjectorKind& kind) {
           return can_serve(kind, model) &&
                  std::ranges::count(model.metadata.strings(tokenizers::keys::kTokens), kind.placeholder) !=
                      0;
         });
}

const ProjectorKind& read_projector_kind(const gguf::Metadata& metadata) {
  if (metadata.string("general.architecture", "") != "clip" ||
      !metadata.flag("clip.has_vision_encoder", false))
    fail(Fault::kInvalidFile, "it is no projector for images");
  const std::string type =
      metadata.string("clip.vision.projector_type", metadata.string("clip.projector_type", ""));
  const auto found = std::ranges::find(projector_kinds(), type, &ProjectorKind::type);
  if (found != projector_kinds().end()) return *found;
  std::string known;
  for (const ProjectorKind& kind : projector_kinds())
    known.append(known.empty() ? "" : ", ").append(kind.type);
  fail(Fault::kUnsupported, "the projector type \"{:.40}\" is not supported; these are: {}", type, known);
}

std::array<float, 3> read_color_key(const gguf::Metadata& metadata, const char* key) {
  const std::vector<float> colors = metadata.reals(key);
  if (colors.size() != 3) fail(Fault::kInvalidFile, "{} must have three numbers", key);
  return {colors[0], colors[1], colors[2]};
}

ProjectorSettings read_projector_settings(const gguf::Metadata& metadata, const ProjectorKind& kind) {
  constexpr int64_t kLongestToken = 1 << 12;
  const Settings keys(metadata);
  ProjectorSettings settings = kind.usual;
  settings.layers = keys.size("vision.block_count");
  settings.width = keys.size("vision.embedding_length");
  settings.heads = keys.size("vision.attention.head_count");
  settings.patch = keys.size("vision.patch_size");
  settings.merge =
      keys.size("vision.spatial_merge_size", keys.size("vision.projector.scale_factor", settings.merge));
  settings.epsilon = keys.real("vision.attention.layer_norm_epsilon");
  settings.side = keys.size("vision.image_size");
  // The first files do not say how large SmolVLM's images are.
  settings.longest_side = keys.size("vision.preproc_image_size", settings.side);
  settings.mean = read_color_key(metadata, "clip.vision.image_mean");
  settings.deviation = read_color_key(metadata, "clip.vision.image_std");
  if (kind.usual_tokens.second == 0) return settings;

  const int64_t side = std::min(settings.token_side(), kLongestToken);
  settings.fewest_pixels = keys.size("vision.image_min_pixels", kind.usual_tokens.first * side * side);
  settings.most_pixels = keys.size("vision.image_max_pixels", kind.usual_tokens.second * side * side);
  return settings;
}

// Writers differ in case and punctuation.
std::string plain_name_of(const Checkpoint& checkpoint) {
  std::string name = tokenizers::to_lower_case(checkpoint.metadata.string("general.name", ""));
  std::erase_if(name,
                [](char letter) { return std::string_view(" -_.").find(letter) != std::string_view::npos; });
  return name;
}

// The largest first. The parts of a split model may be in a folder below the projector's.
std::vector<std::filesystem::path> list_projector_files(const std::filesystem::path& model) {
  namespace fs = std::filesystem;
  std::vector<fs::path> folders = {model.parent_path() / "."};
  if (model.filename().string().find("-00001-of-") != std::string::npos)
    folders.push_back(model.parent_path() / "..");
  std::vector<fs::path> files;
  std::error_code failure;
  for (size_t index = 0; index < folders.size() && files.empty(); ++index) {
    for (fs::directory_iterator entry(folders[index], failure); !failure && entry != fs::directory_iterator();
         entry.increment(failure)) {
      const std::string name = entry->path().filename();
      if (name.find("mmproj") != std::string::npos && name.ends_with(".gguf") && !name.starts_with('.'))
        files.push_back(entry->path());
    }
  }
  std::ranges::sort(files, std::greater(),
                    [&](const fs::path& file) { return std::pair(fs::file_size(file, failure), file); });
  return files;
}

}  // namespace

Projector read_projector_file(const std::string& path, const Checkpoint& model) {
  constexpr std::string_view kHarmless[] = {"has_audio_encoder", "audio.*", "has_text_encoder=false",
                                            "has_llava_projector=false", "use_gelu=true", "use_silu=false",
                                            // The tensors say the same.
                                            "vision.feed_forward_length", "vision.is_deepstack_layers"};
  gguf::Contents contents = gguf::read(path);
  const auto file = std::make_shared<const Checkpoint>(
      Checkpoint{std::move(contents.metadata), std::move(contents.tensors)});
  const ProjectorKind& kind = read_projector_kind(file->metadata);
  const Projector projector = {&kind, read_projector_settings(file->metadata, kind),
                               Settings(*file).size("vision.projection_dim"), file};
  file->metadata.refuse_unread("clip.", kHarmless);
  projector.check();

  const Settings settings(model);
  if (!can_serve(kind, model))
    reject("it is a {} projector, which does not fit a {} model", kind.type, settings.architecture());
  if (projector.output_width != settings.size("embedding_length"))
    reject("it is for a model of width {}, not {}", projector.output_width,
           settings.size("embedding_length"));
  return projector;
}

// Another model's projector may have the right sizes, so the names must agree where both files have one.
// Several that have the model's name differ only in their precision.
Projector find_projector(const std::string& path, const Checkpoint& model) {
  if (model.config) return read_folder_projector(path, model);
  if (!may_have_projector(model)) fail(Fault::kUnsupported, "it has no image encoder");

  const std::string name = plain_name_of(model);
  std::vector<Projector> fitting;
  std::string reason = "there is no projector (mmproj) file beside it";
  for (const std::filesystem::path& file : list_projector_files(path)) {
    try {
      Projector projector = read_projector_file(file, model);
      const std::string own_name = plain_name_of(*projector.checkpoint);
      if (!name.empty() && own_name == name) return projector;
      if (!name.empty() && !own_name.empty())
        reject("it is for \"{:.80}\"", projector.checkpoint->metadata.string("general.name"));
      fitting.push_back(std::move(projector));
    } catch (const Error& error) {
      reason = text("{} is not used: {}", file.filename().string(), error.what());
    }
  }
  if (fitting.size() == 1) return fitting[0];
  fail(Fault::kUnsupported, "{}; name its projector",
       fitting.empty() ? reason : "several projector files beside it may be its own");
}

}  // namespace doppio::models
