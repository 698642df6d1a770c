// Runs a model that has one input, and saves its first output.
//   g++ run_model.cc $(pkg-config --cflags --libs doppio) && ./a.out resnet50.onnx cat.npy logits.npy

#include <doppio/doppio.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: run_model MODEL INPUT OUTPUT");

  const auto model = doppio::Model::load(argv[1]);
  const auto outputs = model.run({{model.inputs().at(0)->name, doppio::load_tensor(argv[2])}});
  doppio::save_tensor(argv[3], outputs[0]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
