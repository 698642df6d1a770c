// A program that starts and ends MPI itself, and trains twice in between: ranks_host MODEL X Y OUTPUT
//
// It stands between doppio and MPI through MPI's profiling interface. The first time, rank 1 fails in its
// backward pass. Then rank 0 prints one step's kernels, with the starts and the ends of the sums among them.
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <doppio/doppio.hpp>
#include <thread>

namespace {

bool prints = false;
int sums_started = 0;

void note(const std::string& event) {
  if (prints) std::printf("%s\n", event.c_str());
}

void train_twice(char** paths) {
  doppio::Dataset data = {{}, doppio::map_tensor(paths[2])};
  data.inputs.add("x", doppio::map_tensor(paths[1]));
  doppio::TrainOptions options;
  options.ranks = doppio::Ranks::join();
  const int rank = options.ranks.index();

  options.run.observe = [&](const doppio::Step&) {
    if (rank == 1 && sums_started > 0) throw std::runtime_error("the observer gave up");
  };
  try {
    doppio::train(paths[0], paths[3], data, options);
  } catch (const doppio::Error& error) {
    std::fprintf(stderr, "%d: %s\n", rank, error.what());
  }

  prints = rank == 0;
  // A tiny model's kernels would all be over before the other rank had had a turn.
  options.run.observe = [](const doppio::Step& step) {
    note(step.op);
    if (prints) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  options.progress = [](const doppio::TrainReport&) { return prints = false; };
  doppio::train(paths[0], paths[3], data, options);
}

}  // namespace

int MPI_Iallreduce(const void* own, void* sums, int count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks,
                   MPI_Request* request) {
  note("started");
  ++sums_started;
  return PMPI_Iallreduce(own, sums, count, type, op, ranks, request);
}

int MPI_Test(MPI_Request* request, int* is_done, MPI_Status* status) {
  const int result = PMPI_Test(request, is_done, status);
  if (*is_done != 0) note("summed");
  return result;
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  MPI_Init(&argc, &argv);
  try {
    train_twice(argv + 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  // This would abort if doppio had ended MPI.
  return MPI_Finalize();
}
