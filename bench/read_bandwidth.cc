// Prints the GB/s at which so many threads can read memory: read_bandwidth THREADS
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBytes = size_t{1} << 30;
constexpr size_t kWords = kBytes / sizeof(uint64_t);
constexpr size_t kLineWords = 8;
constexpr int kRounds = 5;

// One word of each cache line, from several places at once, which keeps more requests in flight.
uint64_t read(const uint64_t* words, size_t count, size_t streams) {
  const size_t length = count / streams / kLineWords * kLineWords;
  uint64_t sum = 0;
  for (size_t index = 0; index < length; index += kLineWords) {
    for (size_t stream = 0; stream < streams; ++stream) sum += words[stream * length + index];
  }
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  const size_t threads = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (threads == 0 || memory == MAP_FAILED) return 2;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  auto* words = static_cast<uint64_t*>(memory);
  std::fill_n(words, kWords, 1);

  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const size_t streams : {1, 2, 3, 5}) {
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::thread> workers(threads);
      uint64_t* share = words;
      for (std::thread& worker : workers) {
        worker = std::thread([=] { *share = read(share, kWords / threads, streams); });
        share += kWords / threads;
      }
      for (std::thread& worker : workers) worker.join();
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      best = std::max(best, kBytes / seconds.count() / 1e9);
    }
  }
  std::printf("%.1f\n", best);
}
