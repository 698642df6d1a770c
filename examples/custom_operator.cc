// Runs a model that uses org.example.Snake, an activation that doppio lacks: x + sin(alpha x)^2 / alpha.
//   g++ custom_operator.cc $(pkg-config --cflags --libs doppio) && ./a.out model.onnx in.npy out.npy

#include <algorithm>
#include <cmath>
#include <doppio/doppio.hpp>
#include <iostream>

void snake(const doppio::Call& call) {
  const auto attribute = call.attribute("alpha");
  const float alpha = attribute && attribute->size() == 1 ? *attribute->data<float>() : 1;

  const doppio::Tensor input = call.input(0);
  const doppio::Tensor output = call.create_output(0, input.dtype(), input.shape());
  std::transform(input.data<float>(), input.data<float>() + input.size(), output.data<float>(),
                 [&](float x) { return x + std::pow(std::sin(alpha * x), 2.0F) / alpha; });
}

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: custom_operator MODEL INPUT OUTPUT");

  doppio::ModelOptions options;
  options.operators.push_back({"org.example.Snake", snake, /*keeps_type=*/true});
  const auto model = doppio::Model::load(argv[1], options);
  const auto outputs = model.run({{model.inputs().at(0)->name, doppio::load_tensor(argv[2])}});
  doppio::save_tensor(argv[3], outputs[0]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
