// compose_host MODEL PROMPT OUTPUT: prints the progress of a sound that it saves, and of one that it cancels.
#include <cstdio>
#include <doppio/doppio.hpp>
#include <stdexcept>

int main(int count, char** arguments) {
  if (count != 4) return 1;
  const auto composer = doppio::Composer::load(arguments[1]);
  double stop_at = 2;
  doppio::ComposeOptions options = {1.5, 2, 7};
  options.progress = [&](double fraction) {
    std::printf(fraction == 0 ? "%.2f" : " %.2f", fraction);
    if (fraction >= stop_at) throw std::length_error(" stopped");
  };
  doppio::save_audio(arguments[3], composer.compose(arguments[2], options), DOPPIO_COMPOSE_SAMPLE_RATE);
  std::puts("");

  stop_at = 0.5;
  try {
    composer.compose(arguments[2], options);
  } catch (const std::length_error& error) {
    std::puts(error.what());
  }
}
