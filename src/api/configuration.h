// What CMake chose for this build; configuration.cc.in defines it.
#pragma once

#include <doppio/doppio.h>

#include <span>

namespace doppio::api {

using ModuleEntry = const void* (*)();

struct BuiltModule {
  const char* name;
  ModuleEntry entry;  // Null unless it is linked statically.
  bool is_backend;
};

const char* version();
const char* cuda_archs();
std::span<const doppio_switch> build_switches();
std::span<const BuiltModule> built_modules();

}  // namespace doppio::api
