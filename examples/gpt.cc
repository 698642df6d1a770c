// Trains a small GPT on the bytes of a text, then lets it go on from the text's start: gpt TEXT MODEL
// [EPOCHS]
#include <cmath>
#include <cstdio>
#include <doppio/doppio.hpp>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>

namespace {

using Bytes = std::vector<std::int64_t>;

constexpr std::int64_t kVocabulary = 256;
constexpr std::int64_t kContext = 32;
constexpr std::int64_t kWidth = 64;
constexpr int kHeads = 4;
constexpr int kBlocks = 2;
constexpr int kSampleLength = 300;
constexpr double kTemperature = 0.5;

doppio::Network define_gpt() {
  const doppio::Network network;
  const auto tokens = network.input("tokens", {"batch", "length"}, DOPPIO_INT64);
  auto x = tokens.embedding(kVocabulary, kWidth) + tokens.positions().embedding(kContext, kWidth);
  for (int block = 0; block < kBlocks; ++block) {
    x = x + x.layer_norm().attention(kHeads, {{"causal", true}});
    x = x + x.layer_norm().linear(4 * kWidth).gelu().linear(kWidth).dropout(0.1);
  }
  network.output("logits", x.layer_norm().linear(kVocabulary));
  return network;
}

Bytes read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<unsigned char> text(std::istreambuf_iterator<char>(file), {});
  if (text.size() <= kContext) throw std::invalid_argument(path + " cannot be read, or is too short");
  return {text.begin(), text.end()};
}

// Each sample is a stretch of the text, and its targets are the same stretch one byte later.
void train(const std::string& path, const Bytes& text, int epochs) {
  const doppio::Shape shape = {static_cast<std::int64_t>(text.size() - 1) / kContext, kContext};
  const doppio::Dataset data = {{{"tokens", doppio::Tensor::wrap(text.data(), shape)}},
                                doppio::Tensor::wrap(text.data() + 1, shape)};
  doppio::TrainOptions options;
  options.epochs = epochs;
  options.batch_size = 16;
  options.learning_rate = 0.005;
  options.schedule = DOPPIO_SCHEDULE_COSINE;
  options.progress = [](const auto& report) {
    const std::uint64_t epoch = report.steps / report.steps_per_epoch;
    if (report.steps % report.steps_per_epoch == 0)
      std::cerr << "epoch " << epoch << ": loss " << report.epochs[epoch - 1].loss << '\n';
    return false;
  };

  const std::string untrained = path + ".untrained";
  define_gpt().save(untrained);
  doppio::train(untrained, path, data, options);
  std::remove(untrained.c_str());
}

void sample(const doppio::Model& model, Bytes text) {
  std::mt19937 random;
  while (text.size() < kSampleLength) {
    const auto window = doppio::Tensor::wrap(&text[text.size() - kContext], {1, kContext});
    const doppio::Tensor logits = model.run({{"tokens", window}})["logits"];
    const float* last = logits.data<float>() + (kContext - 1) * kVocabulary;
    std::vector<double> odds(last, last + kVocabulary);
    for (double& each : odds) each = std::exp(each / kTemperature);
    text.push_back(std::discrete_distribution<int>(odds.begin(), odds.end())(random));
  }
  std::cout << std::string(text.begin(), text.end()) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw std::invalid_argument("usage: gpt TEXT MODEL [EPOCHS]");

  const Bytes text = read_text(argv[1]);
  train(argv[2], text, argc == 4 ? std::stoi(argv[3]) : 20);
  sample(doppio::Model::load(argv[2]), {text.begin(), text.begin() + kContext});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
