// Runs MODEL on x.npy with some custom operators, and saves y.npy. A second operand adds one by that name.
#include <doppio/doppio.hpp>
#include <iostream>

namespace {

using doppio::Call;
using doppio::Tensor;

// Its output's shape depends on the data, and its dtype is not its input's.
void find_positive(const Call& call) {
  const Tensor input = call.input(0);
  std::vector<std::int64_t> positions;
  for (std::size_t index = 0; index < input.size(); ++index) {
    if (input.data<float>()[index] > 0) positions.push_back(static_cast<std::int64_t>(index));
  }
  const Tensor output = call.create_output(0, DOPPIO_INT64, {static_cast<std::int64_t>(positions.size())});
  std::copy(positions.begin(), positions.end(), output.data<std::int64_t>());
}

void describe(const Call& call) {
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    std::cout << doppio_dtype_name(call.input(index).dtype()) << ' ';
  }
  std::cout << call.output_count() << ' ' << *call.attribute("i")->data<std::int64_t>() << ' '
            << call.attribute("fs")->data<float>()[1] << ' ' << call.attribute("s")->string(0) << ' '
            << call.attribute("absent").has_value() << '\n';
  call.create_output(0, DOPPIO_FLOAT32, {});
}

}  // namespace

int main(int argc, char** argv) try {
  float count = 0;
  doppio::ModelOptions options;
  options.operators = {
      {"example.org.Positive", find_positive},
      {"example.org.Describe", describe},
      {"example.org.Count",
       [&](const Call& call) { *call.create_output(0, DOPPIO_FLOAT32, {}).data<float>() = ++count; }},
      {"example.org.Throw", [](const Call&) { throw std::runtime_error("no beans"); }},
      {"example.org.Idle", [](const Call&) {}},
      {"example.org.Liar", [](const Call& call) { call.create_output(0, DOPPIO_FLOAT32, {1}); }, true}};
  if (argc > 2) options.operators.push_back({argv[2], describe});

  const auto model = doppio::Model::load(argv[1], options);
  options = {};
  doppio::save_tensor("y.npy", model.run({{"x", doppio::load_tensor("x.npy")}})["y"]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
