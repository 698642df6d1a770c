// A hub folder's image encoder and image processor.
#include "hub/folder.h"
#include "models/dimensions.h"
#include "models/folder/quantization.h"
#include "models/folder/rearrangement.h"
#include "models/folder/tensors.h"
#include "models/projectors/projector_files.h"

namespace doppio::models {
namespace {

// Empty if the table has no place for it.
std::string replace_start(std::string_view name, std::span<const Renaming> table) {
  const auto found =
      std::ranges::find_if(table, [&](const Renaming& entry) { return name.starts_with(entry.first); });
  if (found == table.end()) return {};
  name.remove_prefix(found->first.size());
  if (name.starts_with(".linear.")) name.remove_prefix(std::string_view(".linear").size());
  return text("{}{}", found->second, name);
}

// Empty for a tensor of another part of the model.
std::string projector_name_of(std::string_view name, const ProjectorKind& kind) {
  if (name.starts_with("model.")) name.remove_prefix(std::string_view("model.").size());
  for (const std::string_view stack : kind.stacks) {
    if (!name.starts_with(stack)) continue;
    name.remove_prefix(stack.size());
    const size_t dot = name.find('.');
    const std::string renamed = replace_start(name.substr(dot + 1), kind.layer);
    return text("v.blk.{}.{}", name.substr(0, dot), renamed.empty() ? name.substr(dot + 1) : renamed);
  }
  return replace_start(name, kind.names);
}

std::map<std::string, PendingTensor> read_encoder_tensors(hub::Folder& folder, const Json& root,
                                                          const ProjectorKind& kind) {
  safetensors::Entries entries = folder.weights();
  std::erase_if(entries, [&](const auto& entry) { return projector_name_of(entry.first, kind).empty(); });
  std::map<std::string, PendingTensor> tensors;
  const auto add = [&](const std::string& name, const EncodedTensor& tensor) {
    tensors[projector_name_of(name, kind)] = {tensor.shape, [=] { return tensor; }};
  };
  for (const auto& [name, matrix] : HubQuantization::read(root["quantization_config"]).take_matrices(entries))
    add(name, matrix);
  for (const auto& [name, entry] : entries) {
    if (entry.bytes.size() == 0) fail(Fault::kInvalidFile, "tensor \"{}\" is empty", name);
    add(name, view_of(entry));
  }
  return tensors;
}

Json read_processor_settings(hub::Folder& folder) {
  Json settings;
  if (folder.has("processor_config.json"))
    folder.use_json("processor_config.json", [&](const Json& root) { settings = root["image_processor"]; });
  if (!settings.is_null()) return settings;
  if (!folder.has("preprocessor_config.json"))
    fail(Fault::kInvalidFile, "it has no preprocessor_config.json, which says how images are prepared");
  folder.use_json("preprocessor_config.json", [&](Json root) { settings = std::move(root); });
  return settings;
}

void read_colors(const Config& processor, const char* key, std::array<float, 3>& colors) {
  if (!processor.has(key)) return;
  const Json& given = processor[key];
  if (given.is_array() && given.as_items(key).size() != colors.size()) processor.refuse(key);
  for (size_t color = 0; color < colors.size(); ++color)
    colors[color] = static_cast<float>((given.is_array() ? given.as_items(key)[color] : given).as_real(key));
}

void convert_pixel_settings(const Config& processor, ProjectorSettings& settings) {
  constexpr std::string_view kHarmless[] = {"_*",
                                            "*_type",
                                            "*_version",
                                            "processor_class",
                                            "auto_map",
                                            "device",
                                            "disable_grouping",
                                            "return_*",
                                            "*data_format",
                                            "default_to_square",
                                            "do_convert_rgb",
                                            "do_pad",
                                            "image_seq_len*",
                                            "video_*",
                                            "size",
                                            "crop_size",
                                            "pan_and_scan_*",
                                            "do_resize=true",
                                            "do_center_crop=false",
                                            "do_pan_and_scan=false"};
  const int64_t resampling = processor.given().integer("resample", static_cast<int64_t>(settings.resampling));
  if (resampling < 0 || resampling > static_cast<int64_t>(Resampling::kBicubic)) processor.refuse("resample");
  settings.resampling = static_cast<Resampling>(resampling);
  settings.rescale = processor.positive("rescale_factor", settings.rescale);
  if (!processor.given().flag("do_rescale", true)) settings.rescale = 1;
  read_colors(processor, "image_mean", settings.mean);
  read_colors(processor, "image_std", settings.deviation);
  if (!processor.flag("do_normalize")) {
    settings.mean = {0, 0, 0};
    settings.deviation = {1, 1, 1};
  }
  processor.given().refuse_unread(kHarmless);
}

}  // namespace

const PendingTensor& ProjectorFolder::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail(Fault::kInvalidFile, "it has no tensor {}", name);
  return found->second;
}

void ProjectorFolder::convert_rotary_base() const {
  const Json& rotary = vision["rope_parameters"];
  const std::string type = rotary.string("rope_type", "axial");
  if (type != "axial" && type != "default") vision.refuse("rope_parameters");
  if (rotary.has("rope_theta"))
    settings.rotary_base = static_cast<float>(as_positive(rotary["rope_theta"], "rope_theta"));
}

PendingTensor ProjectorFolder::patch_matrix(const Shape& shape) const {
  const PendingTensor& weight = tensor("v.patch_embd.weight");
  if (weight.shape != shape) {
    fail(Fault::kInvalidFile, "the patches' weight is {}, but the model's sizes make it {}",
         describe(weight.shape), describe(shape));
  }
  return reshaped(weight, {shape[0], element_count(shape) / shape[0]});
}

void ProjectorFolder::set_patch_weight(std::string_view part, const PendingTensor& matrix) const {
  tensors[text("v.patch_embd.{}", part)] =
      reshaped(matrix, {settings.width, 3, settings.patch, settings.patch});
}

Projector read_folder_projector(const std::string& path, const Checkpoint& model) {
  constexpr int64_t kLargestPatch = 1 << 12;
  const Json& root = *model.config;
  const auto kind = std::ranges::find_if(projector_kinds(), [&](const ProjectorKind& other) {
    return std::ranges::count(other.model_types, root.string("model_type")) != 0;
  });
  if (kind == projector_kinds().end()) {
    fail(Fault::kUnsupported, "{}",
         root.has("vision_config") ? "its image encoder is not supported" : "it has no image encoder");
  }
  hub::Folder folder(path);
  std::map<std::string, PendingTensor> tensors = read_encoder_tensors(folder, root, *kind);
  if (tensors.empty()) fail(Fault::kUnsupported, "it has no image encoder");

  const Json given = read_processor_settings(folder);
  const Config processor(given, kind->processor_defaults);
  const Config vision(root["vision_config"], kind->vision_defaults);
  ProjectorSettings settings = kind->usual;
  settings.width = vision.size("hidden_size");
  settings.patch = vision.size("patch_size", kLargestPatch);
  vision.ignore({"intermediate_size"});
  kind->convert({root, vision, processor, settings, tensors});
  within("config.json", [&] { refuse_unknown_keys(root, std::array{&vision.given()}); });
  within("its image processor", [&] { convert_pixel_settings(processor, settings); });

  Checkpoint checkpoint;
  for (const auto& [name, pending] : tensors) checkpoint.tensors[name] = pending.read();
  Projector projector = {&*kind, settings, Settings(model).size("embedding_length"),
                         std::make_shared<const Checkpoint>(std::move(checkpoint))};
  projector.check();
  return projector;
}

}  // namespace doppio::models
