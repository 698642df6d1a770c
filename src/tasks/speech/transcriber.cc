// Whisper's sequential algorithm: each window starts where the last one's final whole segment ended.
#include "tasks/speech/transcriber.h"

#include "formats/printable.h"
#include "formats/utf8.h"
#include "hub/folder.h"
#include "media/preprocessor.h"
#include "models/family.h"
#include "tasks/speech/greedy_search.h"
#include "tasks/speech/turn.h"
#include "tasks/speech/vocabulary.h"
#include "text/marked_text.h"

namespace doppio::tasks::speech {
namespace {

constexpr int64_t kFramesPerTimestamp = 2;

// An export's settings may be in the folder above it.
std::string folder_of(const hub::Resolved& model) {
  const bool is_below =
      model.format == hub::Format::kOnnxParts && !hub::Folder(model.path).has("config.json");
  return is_below ? model.path + "/.." : model.path;
}

Json read_config(hub::Folder& folder, const hub::Resolved& model) {
  if (model.format != hub::Format::kSafetensors && model.format != hub::Format::kOnnxParts) {
    fail(Fault::kUnsupported,
         "to transcribe, name a Whisper model's folder, with safetensors or with an ONNX "
         "encoder and decoder");
  }
  Json config;
  folder.use_json("config.json", [&](Json root) { config = std::move(root); });
  const std::string type = config.string("model_type", "");
  const models::Family* family = models::find_model_type(type);
  if (family == nullptr || family->sound_encoder == nullptr)
    fail(Fault::kUnsupported, "it is a \"{:.40}\" model, but transcribing needs a Whisper model", type);
  return config;
}

media::AudioRecipe read_recipe(const std::string& folder) {
  media::AudioRecipe recipe = media::Preprocessor(folder, {}).audio();
  if (!recipe.unsupported.empty())
    fail(Fault::kUnsupported, "in its settings for sound, {}", recipe.unsupported);
  if (!recipe.spectrogram)
    fail(Fault::kUnsupported, "it has no preprocessor_config.json for Whisper's feature extractor");
  return recipe;
}

int64_t window_frames(const media::AudioRecipe& recipe) {
  return recipe.spectrogram->seconds * recipe.sample_rate / recipe.spectrogram->hop;
}

}  // namespace

bool is_transcriber(const hub::Resolved& model) {
  try {
    hub::Folder folder(folder_of(model));
    read_config(folder, model);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Transcriber::Transcriber(const hub::Resolved& model, const Loader& loader, bool rounds_weights) {
  const std::string path = folder_of(model);
  hub::Folder folder(path);
  const Json config = read_config(folder, model);
  recipe_ = read_recipe(path);
  if (folder.has("generation_config.json")) {
    folder.use_json("generation_config.json",
                    [&](const Json& root) { config_ = GenerationConfig::read(root, config); });
  } else {
    config_ = within("config.json", [&] { return GenerationConfig::read(config, config); });
  }
  tokenizer_ = load_tokenizer(path);

  if (rounds_weights && !model.is_checkpoint()) reject("an ONNX export keeps its own weights' type");
  network_ = model.is_checkpoint() ? load_checkpoint(path, loader, config_.context, rounds_weights)
                                   : load_onnx_parts(model.parts, loader);
  const Port& features = network_->features();
  const Tensor window =
      Tensor::wrap(features.facts.dtype, {1, recipe_.spectrogram->bands, window_frames(recipe_)}, nullptr);
  if (!suits(features.facts, window))
    fail(Fault::kInvalidFile, "its feature extractor makes {}, but it takes {}", describe(window),
         describe(features));
}

class Transcriber::Run {
 public:
  Run(const Transcriber& model, const Request& request)
      : model_(model), config_(model.config_), mel_(*model.recipe_.spectrogram), request_(request) {
    // A bad request fails before the recording is read.
    first_tokens_ = config_.first_tokens(request.language, request.translates, has_timestamps_);
    prompt_ = encode_prompt();
  }

  Transcript transcribe(const media::SoundSource& sound) {
    int64_t frames = 0;
    const int64_t length = read(sound, [&](std::span<const float> powers) {
      peak_ = std::max(peak_, std::ranges::max(powers));
      ++frames;
    });
    transcript_.seconds = static_cast<double>(length) / model_.recipe_.sample_rate;
    // The model would make up words for a recording with no sound at all.
    if (peak_ <= media::LogMel::kLeastPower) return std::move(transcript_);

    has_timestamps_ |= frames > window_;
    first_tokens_ = config_.first_tokens(request_.language, request_.translates, has_timestamps_);
    report_progress();
    read(sound, [&](std::span<const float> powers) { add_frame(powers); });
    while (!levels_.empty()) take_window();
    return std::move(transcript_);
  }

 private:
  int64_t read(const media::SoundSource& sound, media::LogMel::FrameSink sink) const {
    const auto watched = [&](int rate, media::SoundSink listener) {
      sound(rate, [&](std::span<const float> samples) {
        stop_if_cancelled(request_.run);
        listener(samples);
      });
    };
    return mel_.measure(watched, model_.recipe_.sample_rate, sink);
  }

  // Whatever it spells, it is text. As in Whisper's own code, it may fill half of the context.
  Tokens encode_prompt() const {
    expect_utf8(request_.prompt, "the prompt");
    const std::string line = as_line(request_.prompt);
    if (line.empty()) return {};
    const tokenizers::Tokenizer& tokenizer = *model_.tokenizer_;
    std::vector<bool> controls(tokenizer.size(), true);
    std::fill_n(controls.begin(), std::min(config_.end, tokenizer.size()), false);
    Tokens tokens = tokenizer.encode_chat({' ' + line, true}, controls);
    if (const int64_t room = config_.context / 2 - 1; std::ssize(tokens) > room)
      fail(Fault::kLimit, "the prompt has {} tokens, but can have at most {}", tokens.size(), room);
    tokens.insert(tokens.begin(), tokenizer.find("<|startofprev|>"));
    if (tokens[0] < 0) fail(Fault::kUnsupported, "the model's tokeniser has no token that starts a prompt");
    return tokens;
  }

  void add_frame(std::span<const float> powers) {
    if (frame_count_++ < seek_) return;
    for (const float power : powers) levels_.push_back(media::LogMel::level_of(power, peak_));
    if (held_frames() == window_) take_window();
  }

  int64_t held_frames() const { return std::ssize(levels_) / mel_.bands; }
  double seconds_at(int64_t frame) const {
    return static_cast<double>(frame * mel_.hop) / model_.recipe_.sample_rate;
  }

  Tensor features() const {
    const Tensor features = Tensor::zeros(DType::kFloat32, {1, mel_.bands, window_});
    float* const target = features.data<float>();
    for (int64_t band = 0; band < mel_.bands; ++band) {
      for (int64_t frame = 0, count = held_frames(); frame < count; ++frame)
        target[band * window_ + frame] = levels_[frame * mel_.bands + band];
    }
    return features;
  }

  Tokens decode_window() {
    const Tensor window = features();
    const Turn turn(model_.network_user_, request_.run);
    const std::unique_ptr<Decoding> decoding = model_.network_->listen(window, request_.run);
    const bool has_language = first_tokens_.size() > 1;
    if (has_language && first_tokens_[1] == kNoToken) first_tokens_[1] = detect_language(*decoding, config_);
    transcript_.language = config_.language_of(has_language ? first_tokens_[1] : kNoToken);

    Tokens prompt = prompt_;
    prompt.insert(prompt.end(), first_tokens_.begin(), first_tokens_.end());
    // transformers adds the prompt's length to the limit for each window again.
    max_length_ = config_.max_new_tokens
                      ? *config_.max_new_tokens + std::ssize(prompt)
                      : max_length_ + std::min(std::ssize(prompt), config_.context / 2 - 1);
    return search(*decoding, config_, prompt, std::min(max_length_, config_.context), has_timestamps_);
  }

  void take_window() {
    const Tokens tokens = decode_window();
    const Cut cut = cut_at_timestamps(tokens, config_.first_timestamp());
    for (const Stretch& stretch : cut.stretches) add_segment(stretch);

    const int64_t advance =
        cut.resumption.value_or(0) > 0 ? *cut.resumption * kFramesPerTimestamp : held_frames();
    levels_.erase(levels_.begin(), levels_.begin() + std::min(advance, held_frames()) * mel_.bands);
    seek_ += advance;
    report_progress();
  }

  void add_segment(const Stretch& stretch) {
    Segment segment = {seconds_at(seek_ + stretch.start * kFramesPerTimestamp), 0, {}, {}};
    const double end = stretch.end ? seconds_at(seek_ + *stretch.end * kFramesPerTimestamp)
                                   : std::min(seconds_at(seek_ + held_frames()), transcript_.seconds);
    segment.end = std::max(segment.start, end);
    std::ranges::copy_if(stretch.tokens, std::back_inserter(segment.tokens), [&](int32_t token) {
      return token < config_.first_timestamp() && !model_.tokenizer_->piece(token).empty();
    });
    if (segment.tokens.empty()) return;
    segment.text = model_.tokenizer_->decode(segment.tokens);
    if (request_.segment) request_.segment(segment);
    transcript_.segments.push_back(std::move(segment));
  }

  void report_progress() const {
    if (request_.progress)
      request_.progress(std::min(seconds_at(seek_), transcript_.seconds), transcript_.seconds);
  }

  const Transcriber& model_;
  const GenerationConfig& config_;
  const media::LogMel& mel_;
  const Request& request_;
  const int64_t window_ = window_frames(model_.recipe_);
  bool has_timestamps_ = request_.wants_timestamps || config_.always_has_timestamps;
  int64_t max_length_ = config_.max_length;
  Tokens first_tokens_;
  Tokens prompt_;
  float peak_ = 0;
  int64_t frame_count_ = 0;    // That have been read.
  int64_t seek_ = 0;           // The frame that the next window starts at.
  std::vector<float> levels_;  // [frames,bands], from there on.
  Transcript transcript_;
};

Transcript Transcriber::transcribe(const media::SoundSource& sound, const Request& request) const {
  return Run(*this, request).transcribe(sound);
}

}  // namespace doppio::tasks::speech
