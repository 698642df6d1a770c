#include "onnxruntime/environment.h"

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

struct ThreadingOptions {
  int threads = 0;
};

// A handle for settings that mean nothing to doppio: an arena's, or a container of packed weights.
struct Unused {};

void create_full_environment(Logger::Function function, void* user, int level, const char* id,
                             const ThreadingOptions& threading, Environment*& result) {
  result = new Environment{{function, user, level, id != nullptr ? id : ""}, threading.threads};
}

void create_logging_environment(Logger::Function function, void* user, int level, const char* id,
                                Environment*& result) {
  create_full_environment(function, user, level, id, {}, result);
}

void create_threaded_environment(int level, const char* id, const ThreadingOptions& threading,
                                 Environment*& result) {
  create_full_environment(nullptr, nullptr, level, id, threading, result);
}

void create_environment(int level, const char* id, Environment*& result) {
  create_threaded_environment(level, id, {}, result);
}

void set_environment_level(Environment& environment, int level) { environment.logger.level = level; }
void set_global_threads(ThreadingOptions& options, int threads) { options.threads = threads; }

void create_arena_settings(size_t, int, int, int, Unused*& result) { result = new Unused(); }
void create_named_arena_settings(const char* const*, const size_t*, size_t, Unused*& result) {
  result = new Unused();
}

}  // namespace

void add_environment_entries(Table& table) {
  table.add<create_environment>("CreateEnv");
  table.add<create_logging_environment>("CreateEnvWithCustomLogger");
  table.add<create_threaded_environment>("CreateEnvWithGlobalThreadPools");
  table.add<create_full_environment>("CreateEnvWithCustomLoggerAndGlobalThreadPools");
  table.add_destructor<Environment>("ReleaseEnv");
  table.add<set_environment_level>("UpdateEnvWithCustomLogLevel");
  table.accept({"EnableTelemetryEvents", "DisableTelemetryEvents", "SetLanguageProjection"});

  table.add_constructor<ThreadingOptions>("CreateThreadingOptions");
  table.add_destructor<ThreadingOptions>("ReleaseThreadingOptions");
  table.add<set_global_threads>("SetGlobalIntraOpNumThreads");
  table.accept({"SetGlobalInterOpNumThreads", "SetGlobalSpinControl", "SetGlobalDenormalAsZero",
                "SetGlobalIntraOpThreadAffinity"});

  table.add<create_arena_settings>("CreateArenaCfg");
  table.add<create_named_arena_settings>("CreateArenaCfgV2");
  table.add_destructor<Unused>("ReleaseArenaCfg");
  table.add_constructor<Unused>("CreatePrepackedWeightsContainer");
  table.add_destructor<Unused>("ReleasePrepackedWeightsContainer");
  table.accept({"CreateAndRegisterAllocator", "CreateAndRegisterAllocatorV2", "RegisterAllocator",
                "UnregisterAllocator"});
}

}  // namespace doppio::ort
