// Streams a language model's answer: chat MODEL QUESTION
#include <doppio/doppio.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: chat MODEL QUESTION");

  const auto model = doppio::LanguageModel::load(argv[1]);
  auto reply = model.chat({{"user", argv[2]}});
  while (reply.next()) std::cout << reply.text() << std::flush;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
