#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>
#include <thread>

#include "core/convert.h"
#include "core/file.h"
#include "core/pending_file.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

TEST(Shape, SizesThatOverflowAreRefusedEvenBesideAZero) {
  const int64_t huge = int64_t{1} << 40;
  message_of(Fault::kLimit, [&] { element_count(Shape{huge, huge}); });
  message_of(Fault::kLimit, [&] { element_count(Shape{0, huge, huge}); });
  message_of(Fault::kInvalidArgument, [] { element_count(Shape{2, -1}); });
  EXPECT_EQ(byte_count(DType::kInt4, Shape{3, 3}), 5U);
}

TEST(Convert, EveryFloat16SurvivesARoundTrip) {
  std::vector<uint16_t> patterns(65536);
  for (size_t bits = 0; bits < patterns.size(); ++bits) patterns[bits] = static_cast<uint16_t>(bits);
  const Tensor halves = Tensor::wrap(DType::kFloat16, {65536}, patterns.data());
  const Tensor floats = convert(halves, DType::kFloat32);
  const Tensor back = convert(floats, DType::kFloat16);
  for (size_t bits = 0; bits < patterns.size(); ++bits) {
    const bool is_nan = (bits & 0x7fff) > 0x7c00;
    ASSERT_EQ(std::isnan(floats.data<float>()[bits]), is_nan);
    ASSERT_TRUE(is_nan || reinterpret_cast<uint16_t*>(back.bytes())[bits] == bits) << bits;
  }
  EXPECT_EQ(floats.data<float>()[0x7bff], 65504.0F);
  EXPECT_EQ(floats.data<float>()[1], 0x1p-24F);
}

TEST(Convert, TiesRoundToEvenAndOnlyEightBitFloatsSaturate) {
  const auto through = [](double value, DType dtype) { return Tensor::scalar(value, dtype).to_doubles()[0]; };
  EXPECT_EQ(through(2049, DType::kFloat16), 2048);
  EXPECT_EQ(through(2051, DType::kFloat16), 2052);
  EXPECT_EQ(through(65520, DType::kFloat16), INFINITY);
  EXPECT_EQ(through(1e6, DType::kFloat8E4m3fn), 448);
  EXPECT_EQ(through(-1e6, DType::kFloat8E5m2), -57344);
  EXPECT_EQ(through(NAN, DType::kInt32), 0);
}

TEST(Threads, EveryTaskRunsOnceAndNoTwoShareAWorker) {
  const Threads threads(3);
  std::vector<std::atomic<int>> runs(1000);
  std::vector<std::atomic<bool>> is_busy(3);
  threads.for_each(1000, [&](int64_t task, int worker) {
    EXPECT_FALSE(is_busy.at(worker).exchange(true));
    ++runs[task];
    is_busy[worker] = false;
  });
  for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 1);
}

TEST(Threads, AnExceptionReachesTheCallingThread) {
  const Threads threads(3);
  const auto fail_late = [](int64_t task, int) {
    if (task == 99) reject("task {}", task);
  };
  EXPECT_EQ(message_of(Fault::kInvalidArgument, [&] { threads.for_each(100, fail_late); }), "task 99");
}

TEST(Threads, EveryWorkerJoinsALoopThatLastsLongEnough) {
  const Threads threads(3);
  for (int round = 0; round < 2; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(round * 100));
    std::atomic<int> arrived = 0;
    threads.for_each(3, [&](int64_t, int) {
      for (++arrived; arrived < 3;) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 3);
  }
}

// A signal's handler holds the worker, as a busy machine would.
TEST(Threads, ALoopDoesNotWaitForAWorkerThatHasNoCore) {
  static std::atomic<bool> is_held;
  const Threads threads(2);
  std::atomic<pthread_t> helper = {};
  threads.for_each(2, [&](int64_t, int worker) {
    if (worker == 1) helper = pthread_self();
    while (helper == pthread_t{}) std::this_thread::yield();
  });

  std::signal(SIGUSR1, [](int) {
    is_held = true;
    for (int naps = 0; is_held && naps < 5000; ++naps) usleep(1000);
    is_held = false;
  });
  pthread_kill(helper, SIGUSR1);
  while (!is_held) std::this_thread::yield();
  int total = 0;
  for (int loop = 0; loop < 10; ++loop) threads.for_each(10, [&](int64_t, int) { ++total; });
  EXPECT_TRUE(is_held.exchange(false));
  EXPECT_EQ(total, 100);
}

TEST(Threads, ALoopFinishesInTheChildOfAFork) {
  const Threads threads(2);
  std::atomic<int> total = 0;
  threads.for_each(100, [&](int64_t, int) { ++total; });
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    threads.for_each(100, [&](int64_t, int) { ++total; });
    _exit(total == 200 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Tensor, AppendingToASequenceSeldomMovesItsItems) {
  Tensor sequence = Tensor::sequence({});
  int moves = 0;
  for (int index = 0; index < 1000; ++index) {
    const Tensor longer = sequence.appended(Tensor::scalar(index, DType::kInt64));
    moves += longer.items().data() != sequence.items().data() ? 1 : 0;
    sequence = longer;
  }
  EXPECT_LE(moves, 10);
  EXPECT_EQ(sequence.items()[777].to_integers(), Integers{777});
}

TEST(File, AMappedTensorStaysReadableAfterItsPagesAreDropped) {
  const std::string path = ::testing::TempDir() + text("mapped-{}", getpid());
  const std::vector<float> values(100000, 1.5F);
  write_file(path, {bytes_of("x"), std::as_bytes(std::span(values))});
  const auto file = MappedFile::open(path);
  unlink(path.c_str());

  const Tensor tensor = Tensor::map(DType::kFloat32, {100000}, file, 1);
  EXPECT_FALSE(tensor.is_aligned());
  tensor.drop_pages();
  EXPECT_EQ(tensor.to_floats(), values);
  message_of(Fault::kInvalidFile, [&] { Tensor::map(DType::kFloat32, {100000}, file, 2); });
}

}  // namespace
}  // namespace doppio::testing
