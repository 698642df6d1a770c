// Classifies a grey image, reading from and writing to the program's own memory: nothing is copied.
//   g++ own_memory.cc $(pkg-config --cflags --libs doppio) && ./a.out resnet50.onnx

#include <algorithm>
#include <doppio/doppio.hpp>
#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: own_memory MODEL");

  std::vector<float> pixels(std::size_t{3} * 224 * 224, 0.5F);
  std::vector<float> logits(1000);

  const auto model = doppio::Model::load(argv[1]);
  model.run_into({{"pixels", doppio::Tensor::wrap(pixels.data(), {1, 3, 224, 224})}},
                 {{"logits", doppio::Tensor::wrap(logits.data(), {1, 1000})}});
  std::cout << "class " << std::max_element(logits.begin(), logits.end()) - logits.begin() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
