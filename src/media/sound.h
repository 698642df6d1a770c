// Sound of one channel, piece by piece, so that a recording of any length takes little memory.
#pragma once

#include <functional>

#include "core/file.h"
#include "core/function_ref.h"
#include "core/tensor.h"

namespace doppio::media {

using SoundSink = FunctionRef<void(std::span<const float> samples)>;

// Each call gives the whole sound again, at that rate.
using SoundSource = std::function<void(int sample_rate, SoundSink sink)>;

// Uncompressed sound, in place. Integers are little-endian, and fill their whole range.
struct Samples {
  enum class Kind { kFloat, kSigned, kUnsigned };

  // Of a tensor [samples], [channels,samples] or [samples,channels], which must outlive the result.
  static Samples of(const Tensor& sound, int64_t sample_rate);

  // The mean of the channels, at `wanted_rate`.
  void play(int wanted_rate, SoundSink sink) const;

  const std::byte* data;
  Kind kind;
  int64_t size;  // Of one sample, in bytes.
  int64_t channels;
  int64_t length;
  int sample_rate;
  bool is_interleaved = true;
  const MappedFile* file = nullptr;  // If it is set, the pages that were read are given back.
};

}  // namespace doppio::media
