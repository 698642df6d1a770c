#include "tasks/voice/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <system_error>

#include "core/error.h"
#include "core/fork.h"

namespace doppio::tasks::voice {
namespace {

constexpr auto kLongestProgram = std::chrono::seconds(60);
constexpr int kPollMilliseconds = 50;

using Chunk = std::array<char, 4096>;

class OwnedDescriptor {
 public:
  explicit OwnedDescriptor(int number = -1) : number(number) {}
  OwnedDescriptor(const OwnedDescriptor&) = delete;
  OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
  ~OwnedDescriptor() {
    if (number >= 0) close(number);
  }

  int number;
};

// Its input and errors are files in memory, so neither side can block the other, and there is no SIGPIPE.
class Subprocess {
 public:
  Subprocess(std::vector<std::string> arguments, std::string variable, std::string_view input)
      : name_(arguments[0]) {
    expect(input_.number >= 0);
    expect(pwrite(input_.number, input.data(), input.size(), 0) == std::ssize(input));

    std::vector<char*> words;
    words.reserve(arguments.size() + 1);
    for (std::string& argument : arguments) words.push_back(argument.data());
    words.push_back(nullptr);

    const std::string prefix = variable.substr(0, variable.find('=') + 1);
    std::vector<char*> environment = {variable.data()};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      if (!std::string_view(*entry).starts_with(prefix)) environment.push_back(*entry);
    }
    environment.push_back(nullptr);
    spawn(words.data(), environment.data());
  }

  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  // A process whose output has ended may have been reaped by the host, and its number given to another.
  ~Subprocess() {
    if (!has_ended_) kill(process_, SIGKILL);
    while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) continue;
  }

  // Waits a short while for more. False at the end.
  bool read_output(std::string& output) {
    pollfd wanted = {output_.number, POLLIN, 0};
    if (poll(&wanted, 1, kPollMilliseconds) <= 0) return true;
    Chunk chunk;
    const ssize_t count = read(output_.number, chunk.data(), chunk.size());
    expect(count >= 0);
    output.append(chunk.data(), count);
    has_ended_ = count == 0;
    return !has_ended_;
  }

  std::string first_errors() const {
    Chunk chunk;
    const ssize_t count = pread(errors_.number, chunk.data(), chunk.size(), 0);
    expect(count >= 0);
    return {chunk.data(), static_cast<size_t>(count)};
  }

 private:
  void expect(bool has_worked) const {
    if (has_worked) return;
    fail(Fault::kIo, "cannot run {}: {}", name_,
         errno == ENOENT ? "it is not installed, or not in PATH" : std::generic_category().message(errno));
  }

  // The lock keeps a fork from copying the pipe's other end, which would then never close.
  void spawn(char* const* words, char* const* environment) {
    static Mutex mutex;
    const std::lock_guard lock(mutex);
    std::array<int, 2> ends{};
    expect(pipe2(ends.data(), O_CLOEXEC) == 0);
    output_.number = ends[0];
    const OwnedDescriptor other_end(ends[1]);
    // Last, so that no dup2 overwrites a later one's source, even if the host has closed its standard
    // streams.
    errors_.number = memfd_create("errors", MFD_CLOEXEC);
    expect(errors_.number >= 0);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_.number, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, other_end.number, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors_.number, STDERR_FILENO);
    const int failure = posix_spawnp(&process_, words[0], &actions, nullptr, words, environment);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    expect(failure == 0);
  }

  std::string name_;
  OwnedDescriptor input_{memfd_create("input", MFD_CLOEXEC)};
  OwnedDescriptor output_;
  OwnedDescriptor errors_;
  pid_t process_ = 0;
  bool has_ended_ = false;
};

}  // namespace

ProgramOutput run_program(std::vector<std::string> arguments, std::string variable, std::string_view input,
                          const std::function<bool()>& cancelled) {
  const std::string name = arguments[0];
  const auto deadline = std::chrono::steady_clock::now() + kLongestProgram;
  Subprocess process(std::move(arguments), std::move(variable), input);
  std::string output;
  while (process.read_output(output)) {
    if (cancelled && cancelled()) fail(Fault::kCancelled, "the run was cancelled");
    if (std::chrono::steady_clock::now() > deadline)
      fail(Fault::kIo, "{} did not end within {} s", name, kLongestProgram.count());
  }
  return {output, process.first_errors()};
}

}  // namespace doppio::tasks::voice
