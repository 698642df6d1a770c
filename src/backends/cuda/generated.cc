#include "backends/cuda/generated.h"

#include <nvrtc.h>

#include <cstring>
#include <map>
#include <mutex>

#include "backends/cuda/layout.h"
#include "backends/generator/printer.h"
#include "core/trace.h"
#include "runtime/tuning.h"

namespace doppio::cuda {
namespace {

static_assert(static_cast<int>(generator::DataError::kIndexOutOfRange) == Complaint::kIndexOutOfRange &&
              static_cast<int>(generator::DataError::kDivisionByZero) == Complaint::kDivisionByZero &&
              static_cast<int>(generator::DataError::kBadLength) == Complaint::kBadLength);

// It includes no header, which would take longer to compile than a kernel does.
constexpr const char* kPrelude = R"(
typedef long long i64;
typedef unsigned long long u64;
typedef char* Address;
struct Complaint { int kind; i64 index, extent; Address node; };
#define GLOBAL
#define SHARED __shared__
#define FUNCTION __device__ __forceinline__
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER __syncthreads()
#define TENSOR(number) arguments.tensors[number]
#define REPORT(kind, index, extent, name) complain((Complaint*)arguments.report, kind, index, extent, arguments.names + name)
#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffff, value, distance)
#define multiply_high __umulhi
#define from_bits __uint_as_float
#define to_bits __float_as_uint
FUNCTION float from_f16(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FUNCTION u16 to_f16(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
FUNCTION void complain(Complaint* complaint, int kind, i64 index, i64 extent, Address node) {
  if (atomicCAS(&complaint->kind, 0, kind) != 0) return;
  complaint->index = index;
  complaint->extent = extent;
  complaint->node = node;
}
)";

// As in kernels/cuda/overlap.cuh: the launch overlaps the end of the kernel before it.
constexpr const char* kPrologue = R"(#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif)";

class CudaPrinter final : public generator::CPrinter {
  const char* prelude() const override { return kPrelude; }
  std::string head(const generator::Program& program) const override {
    return text(
        "extern \"C\" __global__ void __launch_bounds__({}) generated(const Arguments arguments) {{\n{}",
        program.threads, kPrologue);
  }
};

void check(nvrtcResult result, const char* action) {
  if (result == NVRTC_SUCCESS) return;
  fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? Fault::kLimit : Fault::kDevice, "NVRTC could not {}: {}", action,
       nvrtcGetErrorString(result));
}

// The newest architecture that NVRTC knows and that is no newer than the GPU.
int architecture_for(const Gpu& gpu) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "list its architectures");
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()), "list its architectures");
  std::erase_if(known, [&](int architecture) { return architecture > gpu.capability(); });
  if (known.empty()) fail(Fault::kDevice, "{} cannot compile for {}", describe_compiler(), gpu.description());
  return *std::max_element(known.begin(), known.end());
}

// Machine code or, for a GPU that is newer than NVRTC, PTX.
std::string compile(const Gpu& gpu, const std::string& source) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "generated.cu", 0, nullptr, nullptr), "start");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const auto read = [&](auto size_of, auto get) {
    size_t size = 0;
    check(size_of(program, &size), "give its result");
    std::string bytes(size, '\0');
    check(get(program, bytes.data()), "give its result");
    return bytes;
  };

  const int architecture = architecture_for(gpu);
  const bool is_native = architecture == gpu.capability();
  const std::string target = text("--gpu-architecture={}_{}", is_native ? "sm" : "compute", architecture);
  const char* options[] = {target.c_str(), "--std=c++17", "--disable-warnings"};
  if (nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    trace("{}", source);
    fail(Fault::kDevice, "NVRTC could not compile a kernel: {}",
         read(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return is_native ? read(nvrtcGetCUBINSize, nvrtcGetCUBIN) : read(nvrtcGetPTXSize, nvrtcGetPTX);
}

// Like a GPU's own kernels, these stay loaded. Sizes are arguments, so there are only so many.
class Programs {
 public:
  static Programs& of(const Gpu& gpu) {
    static std::mutex mutex;
    static auto& all = *new std::map<const Gpu*, Programs>;
    const std::lock_guard lock(mutex);
    return all.try_emplace(&gpu, gpu).first->second;
  }

  explicit Programs(const Gpu& gpu) : gpu_(gpu) {}

  void load(const std::vector<std::string>& sources, const Threads& threads, Tuning& tuning) {
    const std::lock_guard lock(mutex_);
    std::vector<std::pair<const std::string, Entry>*> missing;
    for (const std::string& source : sources) {
      auto& entry = *entries_.try_emplace(source).first;
      if (entry.second.image.empty()) entry.second.image = tuning.find_program(source);
      if (entry.second.image.empty() && std::ranges::count(missing, &entry) == 0) missing.push_back(&entry);
    }
    threads.for_each(std::ssize(missing), [&](int64_t index, int) {
      missing[index]->second.image = compile(gpu_, missing[index]->first);
    });
  }

  Launch launch_of(const generator::Program& program, const std::string& source, Tuning& tuning) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_.at(source);
    if (entry.function == nullptr) {
      CUmodule module = nullptr;
      cuda::check(driver().cuModuleLoadData(&module, entry.image.data()), "load a generated kernel");
      cuda::check(driver().cuModuleGetFunction(&entry.function, module, "generated"),
                  "load a generated kernel");
    }
    tuning.keep_program(source, entry.image);
    return overlapping(
        {entry.function, static_cast<unsigned>(program.blocks), static_cast<unsigned>(program.threads)});
  }

 private:
  struct Entry {
    std::string image;
    CUfunction function = nullptr;
  };

  const Gpu& gpu_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

struct Call {
  Launch launch;
  std::vector<uint32_t> numbers;

  void run(const Frame& frame, const std::string& names) const {
    CudaStream& stream = CudaStream::of(frame);
    std::array<const void*, generator::kMostTensors + 2 + generator::kMostNumbers / 2> arguments;
    auto* next = std::copy(frame.inputs.begin(), frame.inputs.end(), arguments.begin());
    const Reporter reporter = stream.reporter(names);
    for (const void* address :
         std::array<const void*, 4>{frame.output(), frame.scratch, reporter.complaint, reporter.node})
      *next++ = address;
    std::memcpy(next, numbers.data(), numbers.size() * sizeof(uint32_t));
    stream.launch(launch, arguments.data());
  }
};

}  // namespace

std::vector<FusedStep> generate_kernels(const Gpu& gpu, std::span<const StepOutline> steps,
                                        const Threads& threads, Tuning& tuning) {
  constexpr int kMostThreads = 1024;
  // Generated kernels are the faster, but below this size that is not worth a compilation in each process.
  constexpr int64_t kLeastAlone = 1 << 20;
  const generator::Machine machine = {kWarpSize, kMostThreads, int64_t{gpu.multiprocessors()} * kMostThreads};
  std::vector<generator::Fusion> fusions =
      generator::fuse(steps, machine, tuning.is_for_engine() ? 0 : kLeastAlone);
  std::vector<std::string> sources;
  for (const generator::Fusion& fusion : fusions) {
    for (const generator::Program& program : fusion.programs) sources.push_back(CudaPrinter().print(program));
  }
  Programs& programs = Programs::of(gpu);
  programs.load(sources, threads, tuning);

  const ContextScope scope(gpu.context());
  std::vector<FusedStep> fused;
  auto source = sources.begin();
  for (generator::Fusion& fusion : fusions) {
    std::vector<Call> calls;
    for (const generator::Program& program : fusion.programs)
      calls.push_back({programs.launch_of(program, *source++, tuning), program.numbers});
    if (!calls.empty()) {
      fusion.step.kernel.run = [calls, names = fusion.names](const Frame& frame) {
        for (const Call& call : calls) call.run(frame, names);
      };
    }
    fused.push_back(std::move(fusion.step));
  }
  return fused;
}

std::string describe_compiler() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "tell its version");
  return text("NVRTC {}.{}", major, minor);
}

}  // namespace doppio::cuda
