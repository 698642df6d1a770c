// /v1/audio/speech.
#include <fmt/format.h>

#include <algorithm>

#include "formats/base64.h"
#include "formats/wav_writer.h"
#include "serve/call.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostSpokenBytes = 1 << 16;  // OpenAI takes 4096 characters.
constexpr uint32_t kRawSampleRate = 24000;    // Its "pcm" has no header to give another.

constexpr Member kSpeechParameters[] = {{"input"}, {"model"},         {"noise"}, {"response_format"},
                                        {"speed"}, {"stream_format"}, {"user"},  {"voice"}};

// Clients must name a voice, and many know only these.
constexpr std::string_view kOpenAiVoices[] = {"alloy", "ash",  "ballad", "cedar", "coral",   "echo", "fable",
                                              "marin", "nova", "onyx",   "sage",  "shimmer", "verse"};

std::string choose_speaker(const Field& field, const ServedModel& model) {
  std::string name = field.is_object() ? field["id"].string() : field.string("");
  const std::vector<std::string> speakers = model.voice->speakers();
  if (std::ranges::count(speakers, name) > 0) return name;
  if (name.empty() || name == model.card.source.name || std::ranges::count(kOpenAiVoices, name) > 0)
    return "";
  if (speakers.empty())
    field.refuse(R"(must be one of OpenAI's, such as "alloy": the model has one speaker)");
  return name;
}

std::string pcm_of(const Sentence& sentence) {
  return to_pcm16({sentence.sound.data<float>(), static_cast<size_t>(sentence.sound.size())});
}

std::string audio_event(const std::string& bytes) {
  return event(Json::object({{"type", "speech.audio.delta"}, {"audio", to_base64(bytes)}}).dump());
}

// The model's tokens are phonemes, and it writes none.
std::string last_audio_event(size_t phoneme_ids) {
  const Json usage =
      Json::object({{"input_tokens", phoneme_ids}, {"output_tokens", 0}, {"total_tokens", phoneme_ids}});
  return event(Json::object({{"type", "speech.audio.done"}, {"usage", usage}}).dump());
}

}  // namespace

Response speak(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const Lease model = call.choose_model(body["model"], kSpeaks);
  body.expect_only(kSpeechParameters);
  call.expect_short(SIZE_MAX);

  const std::string& input = body["input"].string();
  if (input.size() > kMostSpokenBytes)
    body["input"].refuse(fmt::format("has over {} bytes", kMostSpokenBytes));
  const bool is_wav = body["response_format"].one_of({"wav", "pcm"}, "wav") == "wav";
  const bool has_events = body["stream_format"].one_of({"audio", "sse"}, "audio") == "sse";
  const SpeakOptions options = {choose_speaker(body["voice"], *model), body["speed"].number(0.25, 4, 1),
                                body["noise"].number(0, 2, 1),
                                is_wav ? model->voice->sample_rate() : kRawSampleRate};
  Client& client = call.request.client;
  RunOptions run;
  run.cancelled = [&client] { return client.has_left(); };

  // The first sentence is made before the status is sent, so that most failures can have their own.
  Speech speech = model->voice->start(input, options);
  const Sentence first = speech.next(run).value();
  const auto length = first.progress == 1 ? std::optional<int64_t>(first.sound.size()) : std::nullopt;
  const std::string start = (is_wav ? wav_header(1, options.sample_rate, length) : "") + pcm_of(first);
  const char* content_type = is_wav ? "audio/wav" : "audio/pcm";
  if (length && !has_events) return {start, content_type};

  Response response =
      Response::of_events([model, speech, run, start, has_events,
                           ids = first.phoneme_ids.size()](const Response::Send& send) mutable {
        send(has_events ? audio_event(start) : start);
        while (const std::optional<Sentence> sentence = speech.next(run)) {
          send(has_events ? audio_event(pcm_of(*sentence)) : pcm_of(*sentence));
          ids += sentence->phoneme_ids.size();
        }
        return has_events ? last_audio_event(ids) : "";
      });
  if (has_events) return response;

  // Sound has no way to say that it failed, so the client must see a broken connection.
  response.content_type = content_type;
  response.end_in_failure = [&client](const std::string&) {
    client.cut();
    return std::string();
  };
  return response;
}

}  // namespace doppio::serve
