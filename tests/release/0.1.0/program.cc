// Uses the C++ API as this release's manual says, on the files beside it.
#include <doppio/doppio.hpp>
#include <fstream>
#include <iostream>
#include <numeric>

namespace {

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void run_classifier() {
  doppio::BuildOptions building;
  building.samples = {{{"pixels", doppio::load_tensor("x.npy")}}};
  const std::string engine = doppio::build("classifier.onnx", building).path;
  const auto model = doppio::Model::load(doppio::find_model("classifier.onnx"), {"cpu", 1});
  expect(model.engine() == engine, "the engine is used");

  const auto outputs = model.run(building.samples[0]);
  const auto logits = doppio::Tensor::zeros(DOPPIO_FLOAT32, outputs["logits"].shape());
  model.run_into(building.samples[0], {{"logits", logits}});
  doppio::save_tensor("logits.npy", logits);
  doppio::quantize("classifier.onnx", "int8.onnx", {"int8", building.samples});

  const doppio::Port& port = *model.inputs()[0];
  const auto image = doppio::Tensor::zeros(DOPPIO_UINT8, {9, 7, 3});
  const doppio::Tensor pixels = doppio::Preprocessor::load("classifier.onnx").image(image, port);
  expect(model.run({{port.name, pixels}})[0].size() == 5, "an image is classified");
}

void train_network() {
  doppio::Network network({1});
  auto x = network.input("pixels", {"batch", 3, 4, 4}) / 2;
  x = network.op("LeakyRelu", {x.conv(4, 3, {{"padding", 1}}).batch_norm()}, {{"alpha", 0.1}}).max_pool(2);
  network.output("logits", x.flatten().dropout(0.25).linear(5));
  network.save("untrained.onnx");

  doppio::TrainOptions options;
  options.epochs = 10;
  options.ranks = doppio::Ranks::join();
  const doppio::Dataset data = {{{"pixels", doppio::map_tensor("x.npy")}}, doppio::load_tensor("y.npy")};
  expect(doppio::train("untrained.onnx", "trained.onnx", data, options).epochs.size() == 10, "it trains");
}

void run_language_model() {
  doppio::LanguageOptions options;
  options.model.precision = DOPPIO_PRECISION_FP32;
  options.adapter = "adapter";
  const auto model = doppio::LanguageModel::load("adaptive.gguf", options);
  doppio::Tokens tokens(20);
  std::iota(tokens.begin(), tokens.end(), 40);
  doppio::save_tensor("adapted.npy", model.logits(tokens));
  expect(model.decode(model.encode("espresso")) == "espresso", "a text comes back");

  auto reply = model.chat({{"user", "Why is the sky blue?"}}, {3});
  std::string text;
  while (reply.next()) text += reply.text();
  expect(reply.finish() == DOPPIO_FINISH_MAX_TOKENS, "the reply ends");
  expect(model.activity().waiting == 0 && model.info().has_chat_template != 0, "the model is described");
  expect(!doppio::train_adapter("adaptive.gguf", "new", "A double espresso", {8, 2}).losses.empty(),
         "it adapts");
}

void tokenize() {
  std::ofstream("tokenizer.json") << R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}})";
  const doppio::EncodedText text = doppio::Tokenizer::load("tokenizer.json").encode("ba");
  expect(text.tokens == doppio::Tokens{1, 0}, "a text is encoded");
}

}  // namespace

int main() try {
  run_classifier();
  train_network();
  run_language_model();
  tokenize();
  expect(doppio::devices()[0].name == "cpu" && doppio::info().switch_count > 0, "the build is described");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
