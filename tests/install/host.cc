// A program with its own glog, gflags and ONNX, which runs a model, forks, and runs it again in the child.

#include <gflags/gflags.h>
#include <glog/logging.h>
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <doppio/doppio.hpp>
#include <fstream>

// Names that the doppio command uses too. Defining a flag twice aborts.
DEFINE_int32(threads, 2, "CPU threads");
DEFINE_string(device, "cpu", "where to run");

namespace {

constexpr unsigned kHangSeconds = 60;

void print_first_logit(const doppio::Model& model) {
  const auto outputs = model.run({{"pixels", doppio::Tensor::zeros(DOPPIO_FLOAT32, {1, 3, 224, 224})}});
  std::printf("%g\n", outputs[0].data<float>()[0]);
  std::fflush(stdout);
}

int run_in_child(const doppio::Model& model) {
  if (fork() == 0) {
    alarm(kHangSeconds);
    print_first_logit(model);
    _exit(0);
  }
  int status = 0;
  wait(&status);
  return status == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  google::InitGoogleLogging(argv[0]);
  gflags::ParseCommandLineFlags(&argc, &argv, true);

  onnx::ModelProto proto;
  std::ifstream file(argv[1], std::ios::binary);
  CHECK(proto.ParseFromIstream(&file));
  CHECK(onnx::OpSchemaRegistry::Schema("Conv") != nullptr);

  doppio::ModelOptions options;
  options.device = FLAGS_device;
  options.threads = FLAGS_threads;
  const auto model = doppio::Model::load(argv[1], options);
  print_first_logit(model);
  return run_in_child(model);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
