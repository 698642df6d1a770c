// pull_host NAME: cancels a download, finishes it, and loads the model by its name.
#include <doppio/doppio.hpp>
#include <iostream>

int main(int /*argc*/, char** argv) {
  doppio::ModelOptions options;
  options.notice = [](const char* message) { std::cout << message << '\n'; };
  options.download = [](const doppio::Download& download) { return download.total > 0; };
  try {
    doppio::LanguageModel::load(argv[1], {options});
    return 1;
  } catch (const doppio::Error& error) {
    if (error.status() != DOPPIO_ERROR_CANCELLED) throw;
  }

  bool has_ended = false;
  doppio::PullOptions pulling;
  pulling.progress = [&](const doppio::Download& download) {
    has_ended |= download.total > 0 && download.done == download.total;
    return false;
  };
  const doppio::LocalModel local = doppio::pull(argv[1], pulling);
  if (!has_ended || local.format != DOPPIO_FORMAT_SAFETENSORS || !doppio::is_language_model(argv[1]))
    return 1;

  std::cout << doppio::LanguageModel::load(doppio::find_model(argv[1]), {options}).info().architecture << ' '
            << doppio::Tokenizer::load(argv[1]).encode("espresso").tokens.size() << '\n';
}
