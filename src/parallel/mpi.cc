// The mpi module. It calls MPI only on the caller's thread, so any level of thread support will do.
#include <mpi.h>
#include <sched.h>

#include <climits>

#include "core/build.h"
#include "core/error.h"
#include "parallel/transport.h"

namespace doppio::parallel {
namespace {

void check(int result, const char* action) {
  if (result == MPI_SUCCESS) return;
  char reason[MPI_MAX_ERROR_STRING] = "unknown error";
  int length = 0;
  MPI_Error_string(result, reason, &length);
  fail(Fault::kDevice, "MPI could not {}: {}", action, static_cast<const char*>(reason));
}

bool has_ended() {
  int answer = 0;
  MPI_Finalized(&answer);
  return answer != 0;
}

// A host that started MPI may end it before it releases what is here.
void expect_running() {
  if (has_ended()) fail(Fault::kDevice, "MPI has been finalised, and a process can start it only once");
}

// MPI itself, if it was started here.
class Library {
 public:
  // Null if the host started it.
  static std::shared_ptr<Library> use(bool is_running) {
    static std::weak_ptr<Library> current;
    if (is_running) return current.lock();
    const auto started = std::make_shared<Library>();
    current = started;
    return started;
  }

  Library() {
    int granted = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted), "start");
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  ~Library() {
    if (!has_ended()) MPI_Finalize();
  }
};

// One of our own, so that its messages never meet the host's, and its errors are returned.
class Communicator {
 public:
  explicit Communicator(FunctionRef<int(MPI_Comm*)> make) {
    check(make(&handle_), "make a communicator");
    MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle_, &rank_);
    MPI_Comm_size(handle_, &size_);
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  ~Communicator() {
    if (!has_ended()) MPI_Comm_free(&handle_);
  }

  MPI_Comm handle() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

Communicator copy_of_world() {
  return Communicator([](MPI_Comm* made) { return MPI_Comm_dup(MPI_COMM_WORLD, made); });
}

int first_allowed_cpu() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  int cpu = 0;
  while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET(cpu, &allowed)) ++cpu;
  return cpu;
}

Seat find_seat(const Communicator& all) {
  const Communicator machine([&](MPI_Comm* made) {
    return MPI_Comm_split_type(all.handle(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, made);
  });
  const Communicator cpus(
      [&](MPI_Comm* made) { return MPI_Comm_split(machine.handle(), first_allowed_cpu(), 0, made); });
  return {all.rank(), all.size(), machine.rank(), cpus.size()};
}

// Most MPIs move a collective along only inside their own calls, hence poll().
class MpiReduction final : public Reduction {
 public:
  MpiReduction(MPI_Comm communicator, Tensors buckets)
      : communicator_(communicator),
        buckets_(std::move(buckets)),
        requests_(buckets_.size(), MPI_REQUEST_NULL) {}

  const char* name() const override { return "mpi_all_reduce"; }

  void start(Stream* /*stream*/) override { check(start_next(), "start summing the gradients"); }

  size_t poll() override {
    for (; summed_ < started_; ++summed_) {
      int is_done = 0;
      check(MPI_Test(&requests_[summed_], &is_done, MPI_STATUS_IGNORE), "sum the gradients");
      if (is_done == 0) break;
    }
    return summed_;
  }

  void finish() override {
    check(wait(), "sum the gradients");
    started_ = 0;
    summed_ = 0;
  }

  // A collective cannot be cancelled.
  void abandon() noexcept override {
    while (started_ < buckets_.size()) start_next();
    wait();
  }

 private:
  int start_next() {
    const size_t index = started_++;
    return MPI_Iallreduce(MPI_IN_PLACE, buckets_[index].bytes(), static_cast<int>(buckets_[index].size()),
                          MPI_FLOAT, MPI_SUM, communicator_, &requests_[index]);
  }

  int wait() {
    for (MPI_Request& request : requests_) {
      if (const int result = MPI_Wait(&request, MPI_STATUS_IGNORE); result != MPI_SUCCESS) return result;
    }
    return MPI_SUCCESS;
  }

  MPI_Comm communicator_;
  Tensors buckets_;
  std::vector<MPI_Request> requests_;
  size_t started_ = 0;
  size_t summed_ = 0;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(bool is_running) : library_(Library::use(is_running)) {}

  Seat seat() const override { return seat_; }

  void gather(const void* own, void* all, size_t bytes) override {
    expect_running();
    const auto count = static_cast<int>(bytes);
    check(MPI_Allgather(own, count, MPI_BYTE, all, count, MPI_BYTE, votes_.handle()),
          "reach the other ranks");
  }

  void broadcast(void* data, size_t bytes, int root) override {
    for (size_t first = 0; first < bytes; first += INT_MAX) {
      const auto count = static_cast<int>(std::min<size_t>(bytes - first, INT_MAX));
      check(MPI_Bcast(static_cast<std::byte*>(data) + first, count, MPI_BYTE, root, votes_.handle()),
            "reach the other ranks");
    }
  }

  std::unique_ptr<Reduction> reduce(Tensors buckets) override {
    return std::make_unique<MpiReduction>(sums_.handle(), std::move(buckets));
  }

 private:
  std::shared_ptr<Library> library_;
  Communicator votes_ = copy_of_world();
  Communicator sums_ = copy_of_world();
  Seat seat_ = find_seat(votes_);
};

std::unique_ptr<Transport> join(bool may_start) {
  expect_running();
  int is_running = 0;
  MPI_Initialized(&is_running);
  return is_running != 0 || may_start ? std::make_unique<MpiTransport>(is_running != 0) : nullptr;
}

constexpr MpiModule kModule = {kBuildId, join};

}  // namespace
}  // namespace doppio::parallel

extern "C" __attribute__((visibility("default"))) const void* doppio_module_mpi() {
  return &doppio::parallel::kModule;
}
