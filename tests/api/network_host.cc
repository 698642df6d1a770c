// Saves a network that uses every part of the C++ API, for comparison with Python's: network_host MODEL
#include <cstdio>
#include <doppio/network.hpp>

int main(int /*argc*/, char** argv) {
  const doppio::Network network({7});
  float gains[] = {1, 2, 3, 4};
  const auto gain = network.parameter("gain", doppio::Tensor::wrap(gains, {4}));
  auto x = network.input("x", {"batch", 2, 9, 9});
  x = x.conv(4, 3, {{"padding", {1, 0}}, {"bias", false}}).batch_norm({{"momentum", 0.25}}).relu();
  x = x.conv(4, {1, 2}, {{"name", "narrow"}}).max_pool(2, {{"stride", 1}}).average_pool({2, 1}).gelu();
  x = x.reshape({0, 4, -1}).transpose({0, 2, 1});
  x = x.layer_norm().attention(2, {{"causal", true}}) * gain - x.positions().embedding(20, 4).tanh();
  x = (1 + x) * 2 / 3 - 4 + (5 - 6 * -x) / (7 / (x.sigmoid() + 8));
  x = x.matmul(network.constant(doppio::Tensor::wrap(gains, {4, 1})));
  x = network.op("Clip", {x, {}, x.mean({0, 1, 2})});
  x = network.op("Split", {x}, {{"axis", 1}, {"num_outputs", 2}}, 2)[1];
  network.output("y", x.flatten().dropout(0.25).linear(3).softmax());
  network.save(argv[1]);
  try {
    x + doppio::Network().input("x", {1});
  } catch (const doppio::Error& error) {
    std::printf("%s: %s\n", x.port().description, error.what());
  }
}
