#include "backends/cpu/processor.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "kernels/cpu/bfloat16_table.h"
#include "kernels/cpu/block_table.h"
#include "kernels/cpu/integer_table.h"
#include "kernels/cpu/language_table.h"
#include "kernels/cpu/table.h"
#include "kernels/cpu/training_table.h"

#if !defined(__wasm__)
#include <cpuinfo.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#if DOPPIO_USE_QNNPACK
#define DOPPIO_INTEGER_TABLE(isa) kernels::isa::integer_table
#else
#define DOPPIO_INTEGER_TABLE(isa) nullptr
#endif

namespace doppio::cpu {
namespace {

struct Feature {
  const char* name;
  bool is_present;
};

struct InstructionSet {
  const char* name;
  bool is_runnable;

  // Their code must not be called unless it is runnable. A set that adds only narrow products has the
  // float kernels of the one before.
  const kernels::Table& (*table)();
  const kernels::IntegerTable& (*integer_table)();
  const kernels::LanguageTable& (*language_table)();
  const kernels::TrainingTable& (*training_table)();
  const kernels::BlockTable& (*block_table)();
  const kernels::Bfloat16Table& (*bfloat16_table)();
};

#if defined(__x86_64__)

// Older compilers and cpuinfo do not know AMX.
bool has_amx() {
  constexpr unsigned kTileInt8AndBf16 = 3U << 24 | 1U << 22;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kTileInt8AndBf16) == kTileInt8AndBf16;
}

// Linux saves the tile registers only for a process that has asked.
bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return has_amx() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

#endif

// cpuinfo knows nothing where /sys is hidden, as in some build sandboxes, so the compiler's own CPUID check
// decides what may run.
std::vector<Feature> detect_features() {
#if defined(__x86_64__)
  return {{"sse4.2", __builtin_cpu_supports("sse4.2") != 0},
          {"avx", __builtin_cpu_supports("avx") != 0},
          {"avx2", __builtin_cpu_supports("avx2") != 0},
          {"fma", __builtin_cpu_supports("fma") != 0},
          {"bmi2", __builtin_cpu_supports("bmi2") != 0},
          {"avx512f", __builtin_cpu_supports("avx512f") != 0},
          {"avx512bw", __builtin_cpu_supports("avx512bw") != 0},
          {"avx512cd", __builtin_cpu_supports("avx512cd") != 0},
          {"avx512dq", __builtin_cpu_supports("avx512dq") != 0},
          {"avx512vl", __builtin_cpu_supports("avx512vl") != 0},
          {"avx512vnni", __builtin_cpu_supports("avx512vnni") != 0},
          {"avx512bf16", __builtin_cpu_supports("avx512bf16") != 0},
          {"amx-bf16", has_amx()},
          {"amx-int8", has_amx()}};
#elif defined(__aarch64__)
  return {{"neon", true}, {"dotprod", cpuinfo_initialize() && cpuinfo_has_arm_neon_dot()}};
#else
  return {};
#endif
}

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets = {{"baseline", true, kernels::baseline::table,
                                       DOPPIO_INTEGER_TABLE(baseline), kernels::baseline::language_table,
                                       kernels::baseline::training_table, kernels::baseline::block_table,
                                       kernels::baseline::bfloat16_table}};
#if defined(__x86_64__)
  const std::vector<Feature> features = detect_features();
  const auto has = [&](std::initializer_list<std::string_view> names) {
    return std::all_of(features.begin(), features.end(), [&](const Feature& feature) {
      return feature.is_present || std::find(names.begin(), names.end(), feature.name) == names.end();
    });
  };
  const bool has_avx2 = has({"avx2", "fma", "bmi2"});
  const bool has_avx512 = has_avx2 && has({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  const bool has_vnni = has_avx512 && has({"avx512vnni"});
  sets.push_back({"avx2", has_avx2, kernels::avx2::table, DOPPIO_INTEGER_TABLE(avx2),
                  kernels::avx2::language_table, kernels::avx2::training_table, kernels::avx2::block_table,
                  kernels::avx2::bfloat16_table});
  sets.push_back({"avx512", has_avx512, kernels::avx512::table, DOPPIO_INTEGER_TABLE(avx512),
                  kernels::avx512::language_table, kernels::avx512::training_table,
                  kernels::avx512::block_table, kernels::avx512::bfloat16_table});
  sets.push_back({"vnni", has_vnni, kernels::avx512::table, DOPPIO_INTEGER_TABLE(vnni),
                  kernels::avx512::language_table, kernels::avx512::training_table,
                  kernels::vnni::block_table,
                  has({"avx512bf16"}) ? kernels::bf16::bfloat16_table : kernels::avx512::bfloat16_table});
  sets.push_back({"amx", has_vnni && has({"avx512bf16"}) && may_use_amx(), kernels::avx512::table,
                  DOPPIO_INTEGER_TABLE(amx), kernels::avx512::language_table, kernels::avx512::training_table,
                  kernels::vnni::block_table, kernels::amx::bfloat16_table});
#elif defined(__aarch64__)
  sets.push_back({"dotprod", detect_features().back().is_present, kernels::baseline::table,
                  DOPPIO_INTEGER_TABLE(dotprod), kernels::baseline::language_table,
                  kernels::baseline::training_table, kernels::dotprod::block_table,
                  kernels::baseline::bfloat16_table});
#endif
  return sets;
}

InstructionSet choose_instruction_set() {
  const char* variable = std::getenv("DOPPIO_CPU_ISA");
  const std::string_view cap = variable != nullptr ? variable : "";
  const std::vector<InstructionSet> sets = instruction_sets();
  InstructionSet best = sets.front();
  std::string names;
  for (const InstructionSet& set : sets) {
    if (set.is_runnable) best = set;
    if (cap == set.name) return best;
    names += text("{}{}", names.empty() ? "" : ", ", set.name);
  }
  if (!cap.empty()) reject("DOPPIO_CPU_ISA is \"{}\", but must be one of {}", cap, names);
  return best;
}

constexpr const char* kFloor =
#if defined(__AVX512F__)
    "avx512";
#elif defined(__AVX2__)
    "avx2";
#elif defined(__AVX__)
    "avx";
#elif defined(__SSE4_2__)
    "sse4.2";
#else
    "baseline";
#endif

Processor describe_processor() {
  constexpr size_t kUsualL2 = size_t{512} << 10;
  const InstructionSet chosen = choose_instruction_set();
  Processor result{"unknown CPU",
                   {},
                   chosen.name,
                   kFloor,
                   kUsualL2,
                   &chosen.table(),
                   chosen.integer_table != nullptr ? &chosen.integer_table() : nullptr,
                   &chosen.language_table(),
                   &chosen.block_table(),
                   &chosen.training_table(),
                   &chosen.bfloat16_table()};
  for (const Feature& feature : detect_features()) {
    if (feature.is_present) result.features += text("{}{}", result.features.empty() ? "" : " ", feature.name);
  }
#if !defined(__wasm__)
  if (!cpuinfo_initialize()) return result;

  const cpuinfo_package* package = cpuinfo_get_package(0);
  if (package != nullptr && package->name[0] != '\0') result.name = package->name;
  if (const cpuinfo_cache* l2 = cpuinfo_get_l2_cache(0)) {
    result.l2_bytes = std::clamp<size_t>(l2->size, kUsualL2 / 2, kUsualL2 * 4);
  }
#endif
  return result;
}

}  // namespace

const Processor& processor() {
  static const Processor known = describe_processor();
  return known;
}

std::vector<const kernels::Table*> runnable_kernels() {
  std::vector<const kernels::Table*> tables;
  for (const InstructionSet& set : instruction_sets()) {
    if (set.is_runnable) tables.push_back(&set.table());
  }
  return tables;
}

}  // namespace doppio::cpu
