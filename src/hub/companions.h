// The files that are published with an ONNX model, such as config.json. A model that doppio wrote carries
// its own, so it never takes another model's from the folder that it lands in.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "formats/json.h"

namespace doppio::hub {

// Contents by name. An empty one says that the model has no such file.
using CarriedFiles = std::map<std::string, std::string>;

// Piper's `<model>.json`.
constexpr const char* kVoiceFile = "voice.json";

// What a model's images were prepared with in training, over its other files.
constexpr const char* kImageChoicesFile = "doppio_image_choices.json";

class Companions {
 public:
  // `model` is an ONNX file, an engine or a folder.
  explicit Companions(std::string model);

  // A tokeniser's files are those beside its tokenizer.json. `path` may also be that file, under any name
  // that ends in .json. Fails if there is none.
  static Companions of_tokenizer(const std::string& path);

  // Hands `use` the JSON file that the model carries, or that is beside it or, as for onnx/model.onnx, in
  // the folder above. Errors name it. False if there is none.
  bool read(std::string_view name, FunctionRef<void(Json)> use) const;
  bool read_text(std::string_view name, FunctionRef<void(std::string_view)> use) const;

  // Whether it is a tokeniser's folder that has vocab.txt, and no tokenizer.json.
  bool is_word_list() const;

  // The file's path, or what errors call one that is carried. Empty if there is none.
  std::string origin_of(std::string_view name) const;

  // What a copy of the model must carry.
  CarriedFiles collect() const;

 private:
  Companions() = default;

  std::string model_;
  CarriedFiles carried_;
  std::string tokenizer_;  // The path of a tokenizer.json, if only the files beside it count.
};

// Gives config.json these names for its classes, or none.
void replace_labels(CarriedFiles& files, const std::vector<std::string>& labels);

}  // namespace doppio::hub
