// Prints the objects in a white image of 200 by 100, found in one call and then step by step, and some
// errors.
#include <cstdio>
#include <cstring>
#include <doppio/doppio.hpp>

namespace {

void print(const std::vector<doppio::Detection>& detections) {
  for (const auto& [index, label, score, box] : detections)
    std::printf("%u %s %.2f %.0f %.0f %.0f %.0f\n", index, label.c_str(), score, box.left, box.top, box.right,
                box.bottom);
}

template <typename Action>
void print_error(Action action) {
  try {
    action();
  } catch (const doppio::Error& error) {
    std::printf("%s\n", error.what());
  }
}

}  // namespace

int main(int, char** argv) {
  const auto image = doppio::Tensor::zeros(DOPPIO_UINT8, {100, 200, 3});
  std::memset(image.bytes(), 255, image.byte_count());
  const auto model = doppio::Model::load(argv[1]);
  doppio::TaskOptions options;
  options.loaded = model;
  options.labels = {"cup", "spoon"};
  const auto detector = doppio::Detector::load(argv[1], options);
  print(detector.detect(image));

  doppio::Placement placement{};
  const auto outputs =
      model.run({{"x", detector.preprocessor().image(image, *model.inputs()[0], &placement)}});
  print(detector.decode(outputs, placement, 100, 200, 0.8));
  print_error([&] { detector.decode({}, placement, 100, 200); });
  print_error([&] { detector.decode(outputs, {}, 100, 200); });
}
