// Random numbers that follow from a seed and a purpose alone, the same on every platform. Nothing else has to
// be saved to go on after an interruption.
#pragma once

#include <cstdint>

namespace doppio {

// SplitMix64.
class Random {
 public:
  enum Purpose : uint64_t { kHead = 1, kSplit, kOrder, kDropout, kAdapter, kLayer, kNoise };

  Random(uint64_t seed, Purpose purpose, uint64_t number = 0) : state_(seed) {
    state_ = next() ^ purpose;
    state_ = next() ^ number;
  }

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // In [-1, 1).
  float next_signed() { return static_cast<float>(next() >> 40) * 0x1p-23F - 1; }

 private:
  uint64_t state_;
};

}  // namespace doppio
