// The kernels of backends/generator, compiled by the driver. Their binaries are kept in the user's cache.
#include <cstring>

#include "backends/generator/printer.h"
#include "backends/opencl/bindings.h"
#include "core/trace.h"
#include "runtime/program_cache.h"
#include "runtime/tuning.h"

namespace doppio::opencl {
namespace {

constexpr const char* kPrelude = R"(
typedef long i64;
typedef ulong u64;
typedef ulong Address;
typedef struct { int kind, unused; i64 index, extent; Address node; } Complaint;
#define GLOBAL __global
#define SHARED __local
#define FUNCTION static inline
#define THREAD ((u32)get_local_id(0))
#define BLOCK ((u32)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define TENSOR(number) (memory##number + arguments.tensors[number])
#define REPORT(kind, index, extent, name) complain(complaint, kind, index, extent, arguments.names + name)
#define multiply_high mul_hi
#define from_bits as_float
#define to_bits as_uint
FUNCTION float from_f16(u16 x) { return vload_half(0, (half*)&x); }
FUNCTION u16 to_f16(float x) { u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
FUNCTION void complain(GLOBAL Complaint* complaint, int kind, i64 index, i64 extent, Address node) {
  if (atomic_cmpxchg(&complaint->kind, 0, kind) != 0) return;
  complaint->index = index;
  complaint->extent = extent;
  complaint->node = node;
}
)";

class OpenClPrinter final : public generator::CPrinter {
  const char* prelude() const override { return kPrelude; }
  std::string head(const generator::Program& program) const override {
    std::string head =
        text("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void generated(", program.threads);
    for (size_t tensor = 0; tensor < program.tensor_count; ++tensor)
      head += text("GLOBAL char* memory{}, ", tensor);
    return head + "GLOBAL Complaint* complaint, const Arguments arguments) {";
  }
};

using ProgramHandle = std::unique_ptr<_cl_program, decltype(&clReleaseProgram)>;

bool build(const ClDevice& device, cl_program program) {
  cl_device_id id = device.id();
  return clBuildProgram(program, 1, &id, "-cl-std=CL1.2 -w", nullptr, nullptr) == CL_SUCCESS;
}

// Null if the driver does not take it.
ProgramHandle load_binary(const ClDevice& device, const std::string& binary) {
  cl_device_id id = device.id();
  const size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  ProgramHandle program(
      size == 0 ? nullptr
                : clCreateProgramWithBinary(device.context(), 1, &id, &size, &bytes, nullptr, nullptr),
      clReleaseProgram);
  if (program && !build(device, program.get())) program.reset();
  return program;
}

ProgramHandle compile(const ClDevice& device, const std::string& source) {
  const char* characters = source.c_str();
  cl_int status = CL_SUCCESS;
  ProgramHandle program(clCreateProgramWithSource(device.context(), 1, &characters, nullptr, &status),
                        clReleaseProgram);
  check(status, "create a program");
  if (build(device, program.get())) return program;

  size_t size = 0;
  clGetProgramBuildInfo(program.get(), device.id(), CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  clGetProgramBuildInfo(program.get(), device.id(), CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  trace("{}", source);
  fail(Fault::kDevice, "OpenCL could not compile a kernel: {}", log.c_str());
}

std::string binary_of(cl_program program) {
  size_t size = 0;
  if (clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr) != CL_SUCCESS)
    return {};
  std::string binary(size, '\0');
  char* target = binary.data();
  return clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof target, &target, nullptr) == CL_SUCCESS
             ? binary
             : "";
}

// Like its device, it stays for the life of the process. Sizes are arguments, so there are only so many.
struct LoadedKernel {
  cl_kernel kernel = nullptr;
  std::string binary;
  std::mutex mutex;  // It holds its arguments until it is queued.
};

LoadedKernel& find_kernel(const ClDevice& device, const std::string& source, Tuning& tuning) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::pair<const ClDevice*, std::string>, LoadedKernel>;
  const std::lock_guard lock(mutex);
  LoadedKernel& entry = loaded[{&device, source}];
  if (entry.kernel == nullptr) {
    const CachedProgram cached("opencl", device.description() + '\n' + source);
    entry.binary = tuning.find_program(source);
    if (entry.binary.empty()) entry.binary = cached.read();
    ProgramHandle program = load_binary(device, entry.binary);
    if (!program) {
      program = compile(device, source);
      entry.binary = binary_of(program.get());
      cached.write(entry.binary);
    }
    cl_int status = CL_SUCCESS;
    entry.kernel = clCreateKernel(program.get(), "generated", &status);
    check(status, "load a kernel");
  }
  tuning.keep_program(source, entry.binary);
  return entry;
}

struct Call {
  LoadedKernel* loaded;
  std::vector<uint32_t> numbers;
  size_t threads;
  size_t all_threads;

  void run(const Frame& frame, const std::string& names) const {
    Queue& queue = Queue::of(frame);
    std::array<uint64_t, generator::kMostTensors + 2 + generator::kMostNumbers / 2> arguments = {};
    const std::lock_guard lock(loaded->mutex);
    cl_uint count = 0;
    const auto pass = [&](Location location) {
      arguments[count] = location.offset;
      check(clSetKernelArg(loaded->kernel, count++, sizeof(cl_mem), &location.buffer), "pass a tensor");
    };
    for (const void* input : frame.inputs) pass(queue.device().locate(input));
    pass(queue.device().locate(frame.output()));
    pass(queue.device().locate(frame.scratch));
    pass({queue.complaint()});
    if (!names.empty()) queue.expect_complaints();

    arguments[count] = reinterpret_cast<uintptr_t>(names.data());
    std::memcpy(&arguments[count + 1], numbers.data(), numbers.size() * sizeof(uint32_t));
    const size_t words = count + 1 + (numbers.size() + 1) / 2;
    check(clSetKernelArg(loaded->kernel, count, words * sizeof(uint64_t), arguments.data()),
          "pass a kernel's sizes");
    check(clEnqueueNDRangeKernel(queue.handle(), loaded->kernel, 1, nullptr, &all_threads, &threads, 0,
                                 nullptr, nullptr),
          "launch a kernel");
  }
};

}  // namespace

std::vector<FusedStep> generate_kernels(const ClDevice& device, std::span<const StepOutline> steps,
                                        Tuning& tuning) {
  constexpr int64_t kThreadsForUnit = 1024;
  const generator::Machine machine = {1, device.most_threads(), device.compute_units() * kThreadsForUnit};
  std::vector<FusedStep> fused;
  for (generator::Fusion& fusion : generator::fuse(steps, machine, 0)) {
    std::vector<Call> calls;
    for (const generator::Program& program : fusion.programs) {
      calls.push_back({&find_kernel(device, OpenClPrinter().print(program), tuning), program.numbers,
                       static_cast<size_t>(program.threads),
                       static_cast<size_t>(program.threads * program.blocks)});
    }
    if (!calls.empty()) {
      fusion.step.kernel.run = [calls, names = fusion.names](const Frame& frame) {
        for (const Call& call : calls) call.run(frame, names);
      };
    }
    fused.push_back(std::move(fusion.step));
  }
  return fused;
}

}  // namespace doppio::opencl
