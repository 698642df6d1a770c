// Prints the GFLOP/s that THREADS threads reach on nothing but float32 multiply-adds.
// It is compiled with -march=native on the machine that it measures.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Independent chains hide the latency: 4 or 5 cycles on two x86 ports, 4 on four Arm ports.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

constexpr int kSteps = 10'000'000;
constexpr int kAttempts = 10;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

void multiply_add() {
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  std::array<Vector, kChains> chains{};
  for (Vector& chain : chains) chain += opaque;

  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  for (const Vector& chain : chains) opaque = opaque + chain[0];
}

double measure_gflops(int thread_count) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> threads(thread_count);
  for (std::thread& thread : threads) thread = std::thread(multiply_add);
  for (std::thread& thread : threads) thread.join();
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return 2.0 * kLanes * kChains * kSteps * thread_count / elapsed.count();
}

}  // namespace

int main(int argc, char** argv) {
  const int thread_count = argc > 1 ? std::stoi(argv[1]) : 1;
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) best = std::max(best, measure_gflops(thread_count));
  std::printf("%.1f\n", best);
}
