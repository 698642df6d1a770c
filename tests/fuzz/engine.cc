// Fuzzes the readers of engines. An input that does not start as an engine does is an engine's sections, with
// a separator between them, and gets the right checksums: otherwise no change would reach the plan.
#include "engine/engine.h"

#include "attempt.h"
#include "scratch_file.h"

namespace {

using namespace doppio;
using namespace doppio::engine;

constexpr std::string_view kSeparator = "\n--\n";
constexpr uint64_t kMemoryLimit = 1 << 20;

void write_sections(const std::string& path, std::string_view rest) {
  Sections sections;
  for (const char* name :
       {"description", "plan", "weights", "model", "data:classifier.data", "file:config.json"}) {
    const std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    sections[name] = {bytes_of(part)};
  }
  write_container(path, {}, sections);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("model.engine");
  const std::string path = file.holding(data, size);
  if (!Container::recognizes(path)) write_sections(path, {reinterpret_cast<const char*>(data), size});
  attempt([&] {
    const Engine engine(path);
    attempt([&] { engine.carried_files(); });
    attempt([&] { engine.import({.memory_limit = kMemoryLimit}); });
    for (const PackedArray& array : engine.read_plan({.memory_limit = kMemoryLimit}).arrays) {
      array.source.verify(nullptr);
      array.floats.verify(nullptr);
    }
  });
  return 0;
}
