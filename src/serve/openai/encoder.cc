#include "serve/openai/encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>
#include <optional>

#include "serve/field.h"
#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

constexpr std::string_view kInputs[] = {"input_ids", "attention_mask", "token_type_ids", "position_ids"};
constexpr const char* kPooledOutput = "sentence_embedding";

// For a tokeniser that states no limit.
constexpr size_t kLongestText = 8192;

// Padding to this lets texts of nearly one length share a run and a plan.
constexpr size_t kLengthStep = 8;

// A request's texts are queued so many at a time, which bounds its memory and lets others take turns.
constexpr size_t kTextsAtOnce = 64;

const Port* find_port(const std::vector<const Port*>& ports, std::string_view name) {
  const auto found =
      std::find_if(ports.begin(), ports.end(), [&](const Port* port) { return port->name == name; });
  return found == ports.end() ? nullptr : *found;
}

// sentence-transformers keeps its files beside the model, or beside the folder "onnx".
std::optional<std::string> read_companion(const std::string& path, const char* name) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::ifstream file(folder + name);
  if (!file) file.open(folder + "../" + name);
  if (!file) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(file), {});
}

// Without a module such as a dense layer, the vectors would not be the model's.
void refuse_later_modules(const std::string& path) {
  const std::optional<std::string> text = read_companion(path, "modules.json");
  if (!text) return;
  try {
    for (const Field& module : Field::parse(*text).items(0, SIZE_MAX)) {
      const std::string& type = module["type"].string();
      if (type.ends_with(".Transformer") || type.ends_with(".Pooling") || type.ends_with(".Normalize"))
        continue;
      throw std::runtime_error(
          fmt::format("modules.json has {}, so the model needs the output \"{}\"", type, kPooledOutput));
    }
  } catch (const Refusal&) {
    throw std::runtime_error("modules.json must be a list of modules, each with its type");
  }
}

}  // namespace

double Encoder::length_of(const Vector& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
}

bool Encoder::resembles(const Model& model) {
  return find_port(model.inputs(), "input_ids") != nullptr &&
         find_port(model.outputs(), "logits") == nullptr && !model.outputs().empty();
}

Encoder::Encoder(const std::string& path, Batcher& batcher)
    : batcher_(batcher), tokenizer_(Tokenizer::load(path)) {
  const Model& model = batcher.model();
  for (const Port* port : model.inputs()) {
    if (std::count(std::begin(kInputs), std::end(kInputs), port->name) == 0 || port->rank != 2 ||
        port->shape[0] > 1) {
      throw std::runtime_error(
          fmt::format("a text does not give its input \"{}\", {}", port->name, port->description));
    }
    if (port->shape[1] > 0) fixed_length_ = port->shape[1];
  }
  const bool has_mask = find_port(model.inputs(), "attention_mask") != nullptr;
  if (fixed_length_ != 0 && !has_mask)
    throw std::runtime_error("it has a fixed length, but no attention_mask");

  const Port* pooled = find_port(model.outputs(), kPooledOutput);
  output_ = (pooled != nullptr ? pooled : model.outputs()[0])->name;
  if (pooled == nullptr) {
    refuse_later_modules(path);
    pooling_ = read_pooling(path);
  }
  // Without a stated limit, padding might pass the model's last position.
  pads_ = fixed_length_ == 0 && has_mask && tokenizer_.info().max_tokens != 0 && is_padding_harmless();
}

Encoder::Pooling Encoder::read_pooling(const std::string& path) {
  const std::optional<std::string> text = read_companion(path, "1_Pooling/config.json");
  if (!text) return Pooling::kMean;

  constexpr std::pair<const char*, Pooling> kModes[] = {
      {"cls_token", Pooling::kFirst}, {"mean_tokens", Pooling::kMean}, {"lasttoken", Pooling::kLast}};
  try {
    const Field config = Field::parse(*text);
    const auto uses = [&](std::string_view mode) {
      return config["pooling_mode"].string("") == mode.substr(0, mode.find('_')) ||
             config[fmt::format("pooling_mode_{}", mode).c_str()].boolean(false);
    };
    std::vector<Pooling> used;
    for (const auto& [mode, pooling] : kModes) {
      if (uses(mode)) used.push_back(pooling);
    }
    if (used.size() == 1 && !uses("max_tokens") && !uses("mean_sqrt_len_tokens") &&
        !uses("weightedmean_tokens")) {
      return used[0];
    }
  } catch (const Refusal&) {
    // The message below says what the file should hold.
  }
  throw std::runtime_error(
      "1_Pooling/config.json must choose just one of the first token, the last and the mean");
}

size_t Encoder::most_tokens() const {
  const size_t stated = tokenizer_.info().max_tokens;
  if (fixed_length_ != 0) return fixed_length_;
  return stated != 0 ? stated : kLongestText;
}

// A graph may take a mask and yet let padding into its result, as by a mean over all the tokens. Padding
// holds nothing of any client's, so a trial is enough.
bool Encoder::is_padding_harmless() const try {
  constexpr double kRounding = 1e-4;
  const Tokens tokens = tokenizer_.encode("The sky is blue.").tokens;
  if (tokens.size() >= most_tokens()) return false;
  const Tensors padded = make_inputs(tokens, std::min(tokens.size() + kLengthStep, most_tokens()));
  if (!batcher_.joiner().can_join(padded)) return false;

  const Vector exact = pool(batcher_.model().run(make_inputs(tokens, tokens.size()))[output_], tokens.size());
  Vector error = pool(batcher_.model().run(padded)[output_], tokens.size());
  if (error.size() != exact.size()) return false;
  std::transform(error.begin(), error.end(), exact.begin(), error.begin(), std::minus());
  return length_of(error) <= kRounding * length_of(exact);
} catch (const std::runtime_error&) {
  return false;
}

size_t Encoder::padded_length(size_t count) const {
  if (fixed_length_ != 0) return fixed_length_;
  return pads_ ? std::min((count + kLengthStep - 1) / kLengthStep * kLengthStep, most_tokens()) : count;
}

Tensors Encoder::make_inputs(const Tokens& tokens, size_t length) const {
  Tensors inputs;
  for (const Port* port : batcher_.model().inputs()) {
    const std::string_view name = port->name;
    const Tensor tensor = Tensor::zeros(DOPPIO_INT64, {1, static_cast<int64_t>(length)});
    int64_t* row = tensor.data<int64_t>();
    if (name == "input_ids") {
      std::fill(std::copy(tokens.begin(), tokens.end(), row), row + length,
                std::max(tokenizer_.info().pad_token, 0));
    }
    if (name == "attention_mask") std::fill_n(row, tokens.size(), 1);
    if (name == "position_ids") std::iota(row, row + length, 0);
    inputs.add(port->name, tensor.convert(port->dtype));
  }
  return inputs;
}

Encoder::Vector Encoder::pool(const Tensor& output, size_t count) const {
  const Shape shape = output.shape();
  const bool is_pooled = shape.size() == 2;
  if (output.size() == 0 || (!is_pooled && (shape.size() != 3 || shape[1] < static_cast<int64_t>(count)))) {
    throw Refusal(kBadRequest,
                  fmt::format("the output \"{}\" has no vector for a text or for each token", output_));
  }
  const Tensor floats = output.convert(DOPPIO_FLOAT32);
  const size_t first = !is_pooled && pooling_ == Pooling::kLast ? count - 1 : 0;
  const size_t end = is_pooled || pooling_ == Pooling::kFirst ? 1 : count;

  Vector sum(shape.back());
  for (size_t token = first; token < end; ++token) {
    std::transform(sum.begin(), sum.end(), floats.data<float>() + token * sum.size(), sum.begin(),
                   std::plus());
  }
  return sum;
}

std::vector<Encoder::Vector> Encoder::embed(const std::vector<Tokens>& texts,
                                            const std::function<bool()>& has_left) const {
  std::vector<size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return texts[a].size() < texts[b].size(); });

  std::vector<Vector> vectors(texts.size());
  for (size_t start = 0; start < order.size(); start += kTextsAtOnce) {
    std::vector<Tensors> inputs(std::min(kTextsAtOnce, order.size() - start));
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Tokens& tokens = texts[order[start + index]];
      inputs[index] = make_inputs(tokens, padded_length(tokens.size()));
    }
    const std::vector<Tensors> outputs = batcher_.run(inputs, has_left);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const size_t text = order[start + index];
      vectors[text] = pool(outputs[index][output_], texts[text].size());
    }
  }
  return vectors;
}

}  // namespace doppio::serve
