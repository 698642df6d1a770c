#include "tasks/compose/composer.h"

#include <cmath>
#include <filesystem>

#include "hub/pipeline.h"

namespace doppio::tasks::compose {
namespace {

constexpr int64_t kPromptTokens = 256;  // If the encoder takes any number.
constexpr int64_t kMostSteps = 1000;

// "sa3-m/dit_fp16.onnx"
std::vector<std::string> short_names(const std::vector<std::string>& paths) {
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const std::filesystem::path path : paths)
    names.push_back(path.parent_path().filename() / path.filename());
  return names;
}

template <typename Stage>
Stage load_stage(const std::string& path, const std::string& name, const Loader& loader) {
  return within(name, [&] { return Stage(loader.open({path, hub::Format::kOnnx}, models::Part::kWhole)); });
}

void check_request(const Request& request) {
  if (!(request.seconds * kSampleRate >= 1 && request.seconds <= kMostSeconds))
    reject("a sound can last from one sample to {} seconds, but not {}", kMostSeconds, request.seconds);
  if (request.steps < 1 || request.steps > kMostSteps)
    reject("there can be from 1 to {} steps, but not {}", kMostSteps, request.steps);
}

}  // namespace

Composer::Composer(const hub::Resolved& model, const Loader& loader)
    : names_(short_names(model.parts)),
      notice_(loader.options().notice),
      tokenizer_(tokenizers::TokenizerFile::load(model.parts[hub::kTokenizerPart])),
      encoder_(load_stage<Runner>(model.parts[hub::kTextEncoderPart], names_[hub::kTextEncoderPart], loader)),
      sampler_(load_stage<Sampler>(model.parts[hub::kDenoiserPart], names_[hub::kDenoiserPart], loader)),
      decoder_(load_stage<WindowDecoder>(model.parts[hub::kDecoderPart], names_[hub::kDecoderPart], loader)) {
  within(names_[hub::kTextEncoderPart], [&] {
    position_of(encoder_.inputs(), "input_ids");
    position_of(encoder_.outputs(), "hidden_states");
  });
}

NamedTensors Composer::tokenize(std::string_view prompt) const {
  const Dim fixed = encoder_.input("input_ids")->facts.dim(1);
  const int64_t room = fixed.is_known() ? fixed.value() : kPromptTokens;
  check_memory(byte_count(DType::kInt64, Shape{2, room}),
               encoder_.session().environment().options().memory_limit, "the prompt");
  const auto encoded = tokenizer_.encode(prompt, {}, room);
  if (encoded.whole_length > encoded.tokens.size() && notice_)
    notice_(
        text("the prompt has {} tokens, and the model reads only the first {}", encoded.whole_length, room));

  Integers ids(encoded.tokens.begin(), encoded.tokens.end());
  Integers mask(ids.size(), 1);
  ids.resize(room);
  mask.resize(room);
  return {{"input_ids", Tensor::from(ids, {1, room})}, {"attention_mask", Tensor::from(mask, {1, room})}};
}

Tensor Composer::compose(std::string_view prompt, Request request) const {
  check_request(request);
  request.run.outputs_on_device = encoder_.session().environment().preferred().device() != nullptr;
  const double frames = request.seconds * kSampleRate;
  const auto length = static_cast<int64_t>(std::ceil(frames / kSamplesPerLatent));

  const auto total = static_cast<double>(1 + request.steps + std::ssize(Windows(length).starts));
  double done = 0;
  const auto advance = [&] {
    if (request.progress) request.progress(done / total);
    ++done;
  };

  const NamedTensors tokens = tokenize(prompt);
  advance();
  const Tensor meaning = within(names_[hub::kTextEncoderPart],
                                [&] { return encoder_.run(tokens, request.run).at("hidden_states"); });
  advance();
  const Tensor latents = within(names_[hub::kDenoiserPart], [&] {
    return sampler_.sample(meaning, tokens.at("attention_mask"), length, request, advance);
  });
  return within(names_[hub::kDecoderPart],
                [&] { return decoder_.decode(latents, std::llrint(frames), request, advance); });
}

}  // namespace doppio::tasks::compose
