// transcribe_host MODEL FILE SAMPLES: prints the subtitles of a WAV file and of a .npy file at 16 kHz.
#include <doppio/doppio.hpp>
#include <iostream>

int main(int count, char** arguments) {
  if (count != 4 || !doppio::is_transcriber(arguments[1])) return 1;
  const auto transcriber = doppio::Transcriber::load(arguments[1]);
  doppio::TranscribeOptions options;
  options.segment = [](const doppio::Segment&) { throw std::length_error("enough"); };
  try {
    transcriber.transcribe(arguments[2], options);
  } catch (const std::length_error& error) {
    std::cout << error.what() << '\n';
  }
  std::cout << transcriber.transcribe(arguments[2]).write(DOPPIO_TRANSCRIPT_SRT)
            << transcriber.transcribe(doppio::load_tensor(arguments[3]), 16000).write(DOPPIO_TRANSCRIPT_VTT);
}
