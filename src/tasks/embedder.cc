#include "tasks/embedder.h"

#include <numeric>

#include "formats/gguf/reader.h"
#include "tasks/table.h"

namespace doppio::tasks {
namespace {

void finish(Vector& vector, int64_t dimensions, bool normalizes) {
  if (dimensions > std::ssize(vector)) reject("it gives {} dimensions, not {}", vector.size(), dimensions);
  if (dimensions != 0) vector.resize(dimensions);
  if (normalizes) normalize(vector);
}

// A transformer's first token, or the mean of each channel.
Vector pool_image(const Tensor& output) {
  const float* numbers = output.data<float>();
  if (output.rank() <= 3) return {numbers, numbers + output.shape().back()};
  Vector means(output.shape()[1]);
  const int64_t area = output.size() / std::ssize(means);
  for (float& mean : means) {
    mean = std::reduce(numbers, numbers + area) / static_cast<float>(area);
    numbers += area;
  }
  return means;
}

}  // namespace

bool is_embedding_model(const hub::Resolved& model) {
  if (model.format != hub::Format::kGguf)
    return !hub::Companions(model.path).origin_of("modules.json").empty();
  const gguf::Metadata metadata = gguf::read(model.path).metadata;
  return metadata.integer(metadata.string("general.architecture", "") + ".pooling_type", 0) > 0;
}

Embedder::Embedder(const Loader& loader, const ModelSource& files)
    : towers_(loader, files, models::Part::kHiddenStates,
              {{"sentence_embedding", "text_embeds", "last_hidden_state", "token_embeddings"},
               {"image_embeds", "pooler_output", "last_hidden_state"}}) {
  const BatchGraph* graph = towers_.takes_text() ? towers_.text().graph() : &towers_.image().graph();
  if (graph != nullptr && graph->output().name.starts_with("logits"))
    fail(Fault::kUnsupported,
         "it gives only scores; embeddings need an export without the head, or the hub folder");
  if (towers_.takes_text() && (graph == nullptr || graph->output().facts.rank() != 2))
    modules_.emplace(files);
}

// The prompt's tokens, with those that the tokeniser puts first.
size_t Embedder::count_skipped(const EmbedOptions& options) const {
  const TextModel& model = towers_.text();
  const std::string prompt = model.prompt(options);
  if (!modules_ || modules_->includes_prompt() || prompt.empty()) return 0;
  const std::vector<int32_t> tokens =
      model.tokenizer().encode(prompt, {}, model.max_tokens(options.max_tokens)).tokens;
  return tokens.size() - (!tokens.empty() && model.tokenizer().is_special(tokens.back()) ? 1 : 0);
}

Tensor Embedder::embed(std::span<const EncodedText> texts, const EmbedOptions& options) const {
  const TextModel& model = towers_.text();
  const size_t skipped = count_skipped(options);
  Table table(texts.size());
  model.run(texts, modules_ && modules_->reads_only_last_token(), options,
            [&](size_t index, const Rows& rows) {
              Vector vector = rows.are_tokens ? modules_.value().apply(rows.numbers, rows.width, skipped)
                                              : Vector(rows.numbers.begin(), rows.numbers.end());
              const int64_t usual = std::min(model.settings().dimensions, std::ssize(vector));
              finish(vector, options.dimensions != 0 ? options.dimensions : usual, options.normalizes);
              table.set(index, vector);
            });
  return table.rows();
}

Tensor Embedder::embed(std::span<const Tensor> images, const EmbedOptions& options) const {
  expect_no_text_options(options);
  Table table(images.size());
  towers_.image().run(images, {}, options, [&](size_t index, const Tensor& output) {
    Vector vector = pool_image(output);
    finish(vector, options.dimensions, options.normalizes);
    table.set(index, vector);
  });
  return table.rows();
}

}  // namespace doppio::tasks
