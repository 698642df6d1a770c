#include "media/wav.h"

#include "core/error.h"
#include "core/pending_file.h"
#include "formats/wav_writer.h"
#include "media/audio_recipe.h"

namespace doppio::media {
namespace {

constexpr int64_t kMostChannels = 8;

enum FormatTag { kIntegerSamples = 1, kFloatSamples = 3, kExtensible = 0xFFFE };

int64_t number_at(std::string_view bytes, size_t offset, size_t size) {
  if (offset + size > bytes.size()) fail(Fault::kInvalidFile, "its WAV header is cut short");
  int64_t number = 0;
  while (size-- > 0) number = number << 8 | static_cast<uint8_t>(bytes[offset + size]);
  return number;
}

// Without the data. A sample may have fewer bits than its bytes do: they are the high ones.
std::optional<Samples> read_format(std::string_view format) {
  const int64_t tag = number_at(format, number_at(format, 0, 2) == kExtensible ? 24 : 0, 2);
  const int64_t channels = number_at(format, 2, 2);
  const int64_t size = ceil_div(number_at(format, 14, 2), 8);
  const bool is_plain =
      tag == kFloatSamples ? size == 4 || size == 8 : tag == kIntegerSamples && size >= 1 && size <= 4;
  if (!is_plain || number_at(format, 12, 2) != channels * size) return {};
  if (channels == 0) fail(Fault::kInvalidFile, "its sound has no channels");
  using Kind = Samples::Kind;
  const Kind kind = tag == kFloatSamples ? Kind::kFloat : size == 1 ? Kind::kUnsigned : Kind::kSigned;
  return Samples{nullptr, kind, size, channels, 0, checked_sample_rate(number_at(format, 4, 4))};
}

// A program that writes to a pipe, or is killed, leaves a size of zero or a huge one; so does RF64.
Wav with_data(Samples samples, std::string_view rest, size_t stated, bool is_finished) {
  constexpr size_t kLeastPlaceholder = 0x7FFF0000;
  const bool is_unknown =
      stated >= kLeastPlaceholder || (stated == 0 && !is_finished) || rest.size() > UINT32_MAX;
  const std::string_view data = is_unknown ? rest : rest.substr(0, stated);
  samples.data = bytes_of(data).data();
  samples.length = std::ssize(data) / (samples.channels * samples.size);
  return {samples, !is_unknown && stated > rest.size()};
}

}  // namespace

std::optional<Wav> read_wav(Bytes file) {
  constexpr size_t kFirstChunk = 12;
  constexpr size_t kChunkHeader = 8;
  const std::string_view bytes = characters_of(file);
  const bool is_riff = bytes.starts_with("RIFF") || bytes.starts_with("RF64");
  if (!is_riff || bytes.size() < kFirstChunk || !bytes.substr(kChunkHeader).starts_with("WAVE")) return {};

  const bool is_finished = number_at(bytes, 4, 4) + kChunkHeader == bytes.size();
  std::optional<Samples> samples;
  for (std::string_view rest = bytes.substr(kFirstChunk); !rest.empty();) {
    const size_t size = number_at(rest, 4, 4);
    const std::string_view body = rest.substr(kChunkHeader);
    if (rest.starts_with("data"))
      return samples ? std::optional(with_data(*samples, body, size, is_finished)) : std::nullopt;
    if (rest.starts_with("fmt ")) samples = read_format(body.substr(0, size));
    rest = body.substr(std::min(size + size % 2, body.size()));
  }
  fail(Fault::kInvalidFile, "it is a WAV file with no data");
}

void write_wav(const std::string& path, const Tensor& sound, int sample_rate) {
  if (sound.dtype() != DType::kFloat32 || sound.rank() != 2 || sound.shape()[0] < 1 ||
      sound.shape()[0] > kMostChannels) {
    reject("sound must be float32[channels,samples], with 1 to {} channels, but this is {}", kMostChannels,
           describe(sound));
  }
  const int64_t channels = sound.shape()[0];
  const std::string header = wav_header(channels, sample_rate, sound.shape()[1]);
  write_file(path, {bytes_of(header), bytes_of(to_pcm16(sound.to_floats(), channels))});
}

}  // namespace doppio::media
