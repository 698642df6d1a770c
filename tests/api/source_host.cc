// Loads a model from memory, and runs parts of it: source_host MODEL DATA
#include <doppio/doppio.hpp>
#include <fstream>
#include <iostream>
#include <iterator>

namespace {

std::string contents_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void run(const char* model_path, const char* data_path) {
  const auto model =
      doppio::Model::load_from({{}, contents_of(model_path), {{"w.bin", contents_of(data_path)}}});
  std::cout << model.metadata().properties.at("author") << ' ' << model.defaults().at(0)->name << ' '
            << model.outputs().at(1)->description << '\n';

  std::int64_t keys[] = {7, 5};
  float values[] = {1, 2};
  const auto pairs = doppio::Tensor::map(doppio::Tensor::wrap(keys, {2}), doppio::Tensor::wrap(values, {2}));
  doppio::RunOptions options;
  options.outputs = {"named"};
  for (const bool overrides : {false, true}) {
    doppio::Tensors inputs = {{"pairs", pairs}};
    if (overrides) inputs.add("w", doppio::Tensor::wrap(values, {2}));
    const doppio::Tensors results = model.run(inputs, options);
    const doppio::Tensor first = results["named"].item(0);
    std::cout << results.size() << ' ' << first.keys().string(1) << ' ' << first.values().data<float>()[1]
              << '\n';
  }

  keys[1] = keys[0];
  doppio::Tensor::map(pairs.keys(), pairs.values());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count == 3) run(arguments[1], arguments[2]);
  } catch (const std::exception& error) {
    std::cout << error.what() << '\n';
  }
}
