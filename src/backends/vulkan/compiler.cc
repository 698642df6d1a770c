#include "backends/vulkan/compiler.h"

#include <shaderc/shaderc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/error.h"
#include "core/trace.h"
#include "kernels/vulkan/sources.h"

namespace doppio::vulkan {
namespace {

class Includer {
 public:
  Includer() {
    for (const auto& [name, text] : shader_files()) {
      answers_.push_back({name.data(), name.size(), text.data(), text.size(), nullptr});
    }
  }

  static shaderc_include_result* find(void* self, const char* name, int /*type*/, const char* /*from*/,
                                      size_t /*depth*/) {
    auto& includer = *static_cast<Includer*>(self);
    const auto file = std::ranges::find(shader_files(), name, &ShaderFile::name);
    return file != shader_files().end() ? &includer.answers_[file - shader_files().begin()]
                                        : &includer.missing_;
  }

  static void release(void* /*self*/, shaderc_include_result* /*answer*/) {}

 private:
  std::vector<shaderc_include_result> answers_;
  shaderc_include_result missing_ = {"", 0, "", 0, nullptr};
};

using Compilation = std::unique_ptr<shaderc_compilation_result, decltype(&shaderc_result_release)>;

// The driver optimises, so shaderc need not.
Compilation run_shaderc(const std::string& source) {
  static shaderc_compiler_t compiler = shaderc_compiler_initialize();
  const std::unique_ptr<shaderc_compile_options, decltype(&shaderc_compile_options_release)> options(
      shaderc_compile_options_initialize(), shaderc_compile_options_release);
  if (compiler == nullptr || !options) throw std::bad_alloc();
  Includer includer;
  shaderc_compile_options_set_target_env(options.get(), shaderc_target_env_vulkan,
                                         shaderc_env_version_vulkan_1_2);
  shaderc_compile_options_set_include_callbacks(options.get(), Includer::find, Includer::release, &includer);
  Compilation result(shaderc_compile_into_spv(compiler, source.data(), source.size(), shaderc_compute_shader,
                                              "shader", "main", options.get()),
                     shaderc_result_release);
  if (!result) throw std::bad_alloc();
  return result;
}

bool has_succeeded(const Compilation& result) {
  return shaderc_result_get_compilation_status(result.get()) == shaderc_compilation_status_success;
}

}  // namespace

std::string compile_glsl(const std::string& source) {
  const Compilation result = run_shaderc(source);
  if (has_succeeded(result))
    return {shaderc_result_get_bytes(result.get()), shaderc_result_get_length(result.get())};
  trace("{}", source);
  fail(Fault::kDevice, "shaderc could not compile a kernel: {}",
       shaderc_result_get_error_message(result.get()));
}

bool can_compile_matrices() {
  static const bool can = has_succeeded(
      run_shaderc("#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}"));
  return can;
}

}  // namespace doppio::vulkan
