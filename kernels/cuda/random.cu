// Noise. Each element is a hash of its position and of the run's key, as in the SplitMix64 generator.
#include "indexing.cuh"
#include "numbers.cuh"

namespace doppio::cuda {

constexpr unsigned long long kGoldenRatio = 0x9e3779b97f4a7c15;

__device__ inline void take_key(const RandomArguments& arguments) {
  *arguments.key = atomicAdd(arguments.next_key, arguments.count * kGoldenRatio);
}

__device__ inline void draw(const RandomArguments& arguments) {
  const uint32_t index = thread_number();
  if (index >= arguments.count) return;
  unsigned long long bits = *arguments.key + index * kGoldenRatio;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  bits ^= bits >> 31;

  const float first = static_cast<float>(bits >> 40) * 0x1p-24f;
  const float second = static_cast<float>(bits & 0xffffff) * 0x1p-24f;
  const float standard = arguments.is_normal ? sqrtf(-2 * logf(1 - first)) * cospif(2 * second) : first;
  write(arguments.output, arguments.type, index, arguments.offset + arguments.scale * standard);
}

DOPPIO_KERNEL(random_key, RandomArguments, take_key)
DOPPIO_KERNEL(random_numbers, RandomArguments, draw)

}  // namespace doppio::cuda
