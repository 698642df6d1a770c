#include "tasks/classifier.h"

#include <numeric>

#include "models/config.h"
#include "tasks/probabilities.h"
#include "tasks/table.h"

namespace doppio::tasks {
namespace {

// That of transformers' pipeline.
constexpr const char* kUsualTemplate = "This is a photo of {}.";

float number_in(const models::Checkpoint& checkpoint, const char* name) {
  const auto found = checkpoint.tensors.find(name);
  return found != checkpoint.tensors.end() ? found->second.to_float32().to_floats()[0] : 0;
}

}  // namespace

Classifier::Classifier(const Loader& loader, const ModelSource& files, std::vector<std::string> labels,
                       const std::optional<std::string>& label_template)
    : towers_(loader, files, models::Part::kScores, {{"logits"}, {"logits_per_image", "logits"}}),
      labels_(std::move(labels)),
      are_labels_given_(!labels_.empty()) {
  if (compares()) {
    encode_labels(files, label_template.value_or(kUsualTemplate));
    return;
  }
  if (label_template)
    reject("a template for labels is for a model that compares images with text, such as CLIP");
  read_head(loader, files);
}

void Classifier::read_head(const Loader& loader, const ModelSource& files) {
  const BatchGraph* graph = towers_.takes_text() ? towers_.text().graph() : &towers_.image().graph();
  for (const char* features :
       {"last_hidden_state", "token_embeddings", "sentence_embedding", "text_embeds", "image_embeds"}) {
    if (graph != nullptr && graph->output().name == features)
      fail(Fault::kUnsupported, "it has no classification head");
  }
  if (towers_.takes_text()) SentenceModules::expect_none(files);

  if (files.is_gguf()) {
    const gguf::Metadata& metadata = files.checkpoint()->metadata;
    const std::string key = files.key("classifier.output_labels");
    if (are_labels_given_ || !metadata.has(key)) return;
    for (const std::string_view label : metadata.strings(key)) labels_.emplace_back(label);
    return;
  }
  const auto classes = loader.load_preprocessor(files.model().path);
  if (!are_labels_given_) labels_ = classes->labels();
  const Json& config = files.config();
  const bool is_regression = towers_.takes_text() && config.string("problem_type", "") == "regression";
  const std::string name =
      config.string("function_to_apply", is_regression                       ? "none"
                                         : classes->are_scores_independent() ? "sigmoid"
                                                                             : "softmax");
  if (name != "softmax" && name != "sigmoid" && name != "none")
    models::refuse_value("function_to_apply", config["function_to_apply"]);
  squash_ = name == "softmax" ? Squash::kSoftmax : name == "sigmoid" ? Squash::kSigmoid : Squash::kNone;
}

void Classifier::encode_labels(const ModelSource& files, const std::string& label_template) {
  if (labels_.empty()) reject("it compares an image with labels, so it needs some");
  const size_t gap = label_template.find("{}");
  if (gap == std::string::npos) reject("the template for labels needs a {{}}");
  std::vector<std::string> sentences;
  for (const std::string& label : labels_)
    sentences.push_back(std::string(label_template).replace(gap, 2, label));
  const TextModel& model = towers_.text();
  const std::vector<EncodedText> texts =
      model.encode(std::vector<std::string_view>(sentences.begin(), sentences.end()), {}, {});
  for (size_t index = 0; index < texts.size(); ++index) {
    if (texts[index].whole_length > texts[index].tokens.size())
      reject("label {} has {} tokens, but the model takes {}", index + 1, texts[index].whole_length,
             model.max_tokens());
  }
  squash_ = files.usage().has_independent_scores ? Squash::kSigmoid : Squash::kSoftmax;

  if (files.checkpoint() == nullptr) {
    std::vector<const EncodedText*> rows;
    int64_t length = 0;
    for (const EncodedText& one : texts)
      length = std::max(length, std::ssize(rows.emplace_back(&one)->tokens));
    label_inputs_ = model.tabulate(rows, model.padded_length(length));
    return;
  }
  const float scale = std::exp(number_in(*files.checkpoint(), "logit_scale"));
  bias_ = number_in(*files.checkpoint(), "logit_bias");
  label_vectors_.resize(texts.size());
  model.run(texts, false, {}, [&](size_t index, const Rows& rows) {
    Vector& vector = label_vectors_[index] = {rows.numbers.begin(), rows.numbers.end()};
    normalize(vector);
    for (float& number : vector) number *= scale;
  });
}

Vector Classifier::compare(const Tensor& image) const {
  Vector unit = image.to_floats();
  normalize(unit);
  Vector logits;
  for (const Vector& label : label_vectors_) {
    if (label.size() != unit.size()) fail(Fault::kInvalidFile, "its towers' vectors differ in length");
    logits.push_back(std::transform_reduce(unit.begin(), unit.end(), label.begin(), bias_));
  }
  return logits;
}

Vector Classifier::squash(std::span<const float> scores, const BatchGraph* graph) const {
  if (are_labels_given_ && labels_.size() != scores.size())
    reject("there are {} labels, but it has {} classes", labels_.size(), scores.size());
  std::vector<double> row(scores.begin(), scores.end());
  const bool are_logits = graph == nullptr || compares() || graph->output().name == "logits";
  if (squash_ != Squash::kNone)
    (are_logits ? from_logits : to_probabilities)(
        row, squash_ == Squash::kSigmoid || (row.size() == 1 && !compares()));
  return {row.begin(), row.end()};
}

void Classifier::score_texts(std::span<const EncodedText> texts, const BatchOptions& options,
                             FunctionRef<void(size_t, std::span<const float>)> use) const {
  if (compares()) reject("it classifies images, not text");
  const TextModel& model = towers_.text();
  model.run(texts, true, options, [&](size_t index, const Rows& rows) {
    if (model.graph() != nullptr && (rows.are_tokens || model.graph()->output().name == "start_logits"))
      fail(Fault::kUnsupported, "it scores each token, not the whole text");
    use(index, rows.numbers);
  });
}

Tensor Classifier::classify(std::span<const EncodedText> texts, const BatchOptions& options) const {
  Table table(texts.size());
  score_texts(texts, options, [&](size_t index, std::span<const float> logits) {
    table.set(index, squash(logits, towers_.text().graph()));
  });
  return table.rows();
}

Tensor Classifier::rerank(std::span<const EncodedText> pairs, const BatchOptions& options) const {
  const std::string& named = towers_.text().settings().activation;
  float (*activate)(float) = find_activation(named.empty() ? "torch.nn.Sigmoid" : named);
  Table table(pairs.size());
  score_texts(pairs, options, [&](size_t index, std::span<const float> logits) {
    if (logits.size() != 1)
      reject("it has {} classes, so it classifies a pair, and does not rank it", logits.size());
    table.set(index, Vector{activate(logits[0])});
  });
  return table.rows().reshaped({std::ssize(pairs)});
}

Tensor Classifier::classify(std::span<const Tensor> images, const BatchOptions& options) const {
  const ImageModel& model = towers_.image();
  Table table(images.size());
  model.run(images, label_inputs_, options, [&](size_t index, const Tensor& output) {
    if (output.size() != output.shape()[1])
      fail(Fault::kUnsupported, "its output \"{}\" is {}, not a score for each class",
           model.graph().output().name, describe(output));
    table.set(index, squash(label_vectors_.empty() ? output.to_floats() : compare(output), &model.graph()));
  });
  return table.rows();
}

}  // namespace doppio::tasks
