#include "serve/tasks/embedding.h"

#include <algorithm>

namespace doppio::serve {
namespace {

Tokens tokens_of(const Field& text, const Embedder& embedder, TextTask& task) {
  if (text.is_list()) return read_text(text, {SIZE_MAX, task.limits().vocabulary_size}, nullptr);
  const Tensor ids = embedder.encode(task.read(text), task.options());
  return {ids.data<int32_t>(), ids.data<int32_t>() + ids.size()};
}

}  // namespace

Tensor embed_inputs(const Call& call, const std::vector<Field>& inputs, const Embedder& embedder,
                    TextTask& task) {
  std::vector<std::string> texts;
  std::vector<Tensor> lists;
  std::vector<int64_t> lengths;
  size_t total = 0;
  for (const Field& input : inputs) {
    if (input.is_list() != inputs[0].is_list()) input.refuse("must have the form that the first input has");
    Tokens tokens = tokens_of(input, embedder, task);
    lengths.push_back(std::ssize(tokens));
    if (!task.cuts()) check_tokens(input, tokens.size(), task.limits());
    tokens.resize(std::min(tokens.size(), task.limits().most_tokens));
    total += tokens.size();
    if (input.is_list()) {
      std::ranges::copy(
          tokens, lists.emplace_back(Tensor::zeros(DOPPIO_INT32, {std::ssize(tokens)})).data<int32_t>());
    } else {
      texts.push_back(input.string());
    }
  }
  task.count(lengths, inputs);
  call.expect_short(total);
  return lists.empty() ? embedder.embed(texts, task.options()).rows
                       : embedder.embed_tokens(lists, task.options());
}

}  // namespace doppio::serve
