// Prints how similar each text is to a query, by the cosine of their embeddings.
//   search sentence-transformers/all-MiniLM-L6-v2 "a small dog" "a puppy" "a tax return"
#include <doppio/doppio.hpp>

#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: search MODEL QUERY TEXT...");
  const std::vector<std::string> texts(argv + 2, argv + argc);
  doppio::BatchOptions options;
  options.normalizes = true;
  const doppio::Tensor vectors = doppio::Embedder::load(argv[1]).embed(texts, options).rows;

  const float* query = vectors.data<float>();
  const std::size_t width = vectors.shape()[1];
  for (std::size_t index = 1; index < texts.size(); ++index)
    std::cout << std::inner_product(query, query + width, query + index * width, 0.0) << '\t' << texts[index]
              << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
