// Classifies each frame of a video, and prints the class whenever it changes: watch MODEL VIDEO
#include <doppio/doppio.hpp>

#include <algorithm>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: watch MODEL VIDEO\n", stderr);
    return 2;
  }
  const auto model = doppio::Model::load(argv[1]);
  const auto preprocessor = doppio::Preprocessor::load(argv[1]);
  const doppio::Port& port = *model.inputs().at(0);
  const auto& info = preprocessor.info();

  auto video = doppio::Video::open(argv[2]);
  std::size_t previous = SIZE_MAX;
  while (const auto frame = video.next()) {
    const doppio::Tensor scores = model.run({{port.name, preprocessor.image(frame->image, port)}})[0];
    const float* first = scores.data<float>();
    const std::size_t best = std::max_element(first, first + scores.size()) - first;
    if (best == previous) continue;
    previous = best;
    const std::string name = best < info.label_count ? info.labels[best] : "class " + std::to_string(best);
    std::printf("%.2f s: %s\n", frame->seconds, name.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
