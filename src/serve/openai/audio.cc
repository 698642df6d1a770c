// /v1/audio/transcriptions and /v1/audio/translations.
#include "formats/printable.h"
#include "serve/call.h"
#include "serve/http/form.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostFormFields = 64;
constexpr Member kAudioParameters[] = {{"chunking_strategy", R"(["auto"])"},
                                       {"language"},
                                       {"model"},
                                       {"prompt"},
                                       {"response_format"},
                                       {"stream"},
                                       {"temperature", "[0]"},
                                       {"timestamp_granularities", R"([["segment"]])"},
                                       {"user"}};

// A form has only text, so a number or a flag that is spelled as one is taken as one.
Json value_of(const FormPart& part) {
  const std::string content(part.content);
  char* end = nullptr;
  const double number = std::strtod(content.c_str(), &end);
  if (part.name == "temperature" && !content.empty() && *end == '\0')
    return number == 0 ? Json(0) : Json(number);
  if (part.name == "stream" && (content == "true" || content == "false")) return content == "true";
  return content;
}

struct Upload {
  std::shared_ptr<const std::string> body;
  std::string_view file;  // Within that.
  Field fields;
};

Upload read_upload(const Request& request) {
  const auto body = std::make_shared<const std::string>(request.read_body());
  const std::vector<FormPart> parts = parse_form(request.header("Content-Type"), *body);
  if (parts.size() > kMostFormFields) throw Refusal(kBadRequest, "the form has too many fields");
  if (std::ranges::count(parts, "file", &FormPart::name) != 1)
    throw Refusal(kBadRequest, "the form needs one file", "file");

  Json fields = Json::object();
  for (const FormPart& part : parts) {
    if (part.name.ends_with("[]")) {
      const std::string name = part.name.substr(0, part.name.size() - 2);
      Json list = fields[name].is_array() ? fields[name] : Json::array();
      list.append(value_of(part));
      fields.set(name, list);
    } else if (part.name != "file") {
      fields.set(part.name, value_of(part));
    }
  }
  return {body, std::ranges::find(parts, "file", &FormPart::name)->content, Field::parse(fields.dump())};
}

Transcript transcribe_upload(const Transcriber& transcriber, const Upload& upload,
                             const TranscribeOptions& options) {
  try {
    return transcriber.transcribe_contents(upload.file, options);
  } catch (const Error& error) {
    if (error.status() != DOPPIO_ERROR_INVALID_FILE) throw;
    throw Refusal(kBadRequest, std::string("file: ") + error.what(), "file");
  }
}

Json describe_transcript(const Transcript& transcript, bool is_translation) {
  Json segments = Json::array();
  size_t id = 0;
  for (const Segment& segment : transcript.segments()) {
    segments.append(Json::object({{"id", id++},
                                  {"start", segment.start},
                                  {"end", segment.end},
                                  {"text", segment.text},
                                  {"tokens", segment.tokens},
                                  {"temperature", 0.0}}));
  }
  return Json::object({{"task", is_translation ? "translate" : "transcribe"},
                       {"language", is_translation ? "english" : transcript.language_name()},
                       {"duration", transcript.seconds()},
                       {"text", as_line(transcript.text())},
                       {"segments", segments}});
}

Response stream_transcript(const Lease& model, const Upload& upload, const TranscribeOptions& options) {
  const auto stream = [=](const Response::Send& send) {
    std::string text;
    TranscribeOptions sending = options;
    sending.segment = [&](const Segment& segment) {
      const std::string delta = segment.text.substr(text.empty() && segment.text.starts_with(' ') ? 1 : 0);
      text += delta;
      send(event(Json::object({{"type", "transcript.text.delta"}, {"delta", delta}}).dump()));
    };
    transcribe_upload(*model->transcriber, upload, sending);
    return event(Json::object({{"type", "transcript.text.done"}, {"text", text}}).dump());
  };
  return Response::of_events(stream);
}

Response answer_speech(const Call& call, bool translates) {
  const Upload upload = read_upload(call.request);
  const Field& fields = upload.fields;
  const Lease model = call.choose_model(fields["model"], kTranscribes);
  fields.expect_only(kAudioParameters);
  call.expect_short(SIZE_MAX);

  const std::string format =
      fields["response_format"].one_of({"json", "text", "srt", "verbose_json", "vtt"}, "json");
  const bool is_timed = format == "srt" || format == "vtt" || format == "verbose_json";
  TranscribeOptions options = {fields["language"].string(""), translates, is_timed,
                               as_line(fields["prompt"].string(""))};
  options.run.cancelled = [&client = call.request.client] { return client.has_left(); };
  if (fields["stream"].boolean(false)) {
    if (is_timed) fields["stream"].refuse("needs a response_format of json or text");
    return stream_transcript(model, upload, options);
  }

  const Transcript transcript = transcribe_upload(*model->transcriber, upload, options);
  constexpr const char* kPlain = "text/plain; charset=utf-8";
  if (format == "text") return {as_line(transcript.text()) + '\n', kPlain};
  if (format == "srt") return {transcript.write(DOPPIO_TRANSCRIPT_SRT), kPlain};
  if (format == "vtt") return {transcript.write(DOPPIO_TRANSCRIPT_VTT), "text/vtt; charset=utf-8"};
  Json body = format == "json" ? Json::object({{"text", as_line(transcript.text())}})
                               : describe_transcript(transcript, translates);
  body.set("usage", Json::object({{"type", "duration"}, {"seconds", transcript.seconds()}}));
  return {body.dump()};
}

}  // namespace

Response transcribe(const Call& call) { return answer_speech(call, false); }
Response translate(const Call& call) { return answer_speech(call, true); }

}  // namespace doppio::serve
