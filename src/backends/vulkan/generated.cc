// The kernels of backends/generator, in GLSL.
#include "backends/generator/printer.h"
#include "backends/vulkan/bindings.h"

namespace doppio::vulkan {
namespace {

using generator::Expression;
using generator::Statement;

// GLSL has no structures of narrow types, so neighbours move as whole words, and are cut out of those.
class GlslPrinter final : public generator::Printer {
  std::string frame(const generator::Program& /*program*/, const std::string& declarations,
                    const std::string& body) override {
    return text("#include \"generated.glsl\"\n{}void main() {{\n{}}}\n", declarations, body);
  }

  std::string convert(const std::string& type, const std::string& value) override {
    return text("{}({})", type, value);
  }

  std::string function(std::string_view name) override {
    constexpr std::pair<std::string_view, std::string_view> kOthers[] = {{"ceil", "ceil"},
                                                                         {"exp", "exp"},
                                                                         {"fabs", "abs"},
                                                                         {"floor", "floor"},
                                                                         {"is_nan", "is_nan"},
                                                                         {"multiply_high", "multiply_high"},
                                                                         {"round_bf16", "round_bf16"},
                                                                         {"round_f16", "round_f16"},
                                                                         {"rsqrt", "inversesqrt"}};
    const auto* other = std::ranges::find(kOthers, name, [](const auto& pair) { return pair.first; });
    return other != std::end(kOthers) ? std::string(other->second) : text("full_{}", name);
  }

  // Otherwise a compiler may take x - x for 0, and x + c - c for x.
  std::string variable_type(generator::Type type) override {
    return (type == generator::Type::kFloat ? "precise " : "") + spell(type);
  }

  void declare_shared(const std::string& array) override { declare("shared " + array); }

  // How a statement's bytes are moved: as `parts` of an array's items, each of so many words.
  struct Access {
    explicit Access(const Statement& statement)
        : element_bytes(element_size(statement.dtype)),
          bytes(element_bytes * statement.targets.size()),
          words(std::clamp<size_t>(bytes / 4, 1, 4)),
          parts(std::max<size_t>(bytes / 16, 1)),
          array(bytes == 1   ? "Bytes"
                : bytes == 2 ? "Shorts"
                : bytes == 4 ? "Words"
                : bytes == 8 ? "Words2"
                             : "Words4"),
          type(words == 1 ? "uint" : text("uvec{}", words)) {}

    size_t element_bytes;
    size_t bytes;
    size_t words;
    size_t parts;
    const char* array;
    std::string type;
  };

  std::string item(const Statement& statement, size_t part) {
    const Access access(statement);
    return text("{}(given.tensor{}).at[{} / {}u + {}u]", access.array, statement.tensor,
                spell(statement.operands[0]), statement.targets.size() / access.parts, part);
  }

  void load(const Statement& statement) override {
    const Access access(statement);
    const std::string name = spell(statement.targets[0]);
    for (size_t part = 0; part < access.parts; ++part) {
      add(text("{0} {1}_{2} = {0}(0);", access.type, name, part));
      add(text("{}_{} = {}({});", name, part, access.type, item(statement, part)), statement.guard);
    }
    const auto word = [&](size_t index) { return text("{}_{}.{}", name, index / 4, "xyzw"[index % 4]); };
    for (size_t first = 0; const Expression& target : statement.targets) {
      std::string value = word(first / 4);
      const bool is_signed = statement.dtype == DType::kInt8 || statement.dtype == DType::kInt16;
      if (statement.dtype == DType::kInt64) {
        value = text("packUint2x32(uvec2({}, {}))", value, word(first / 4 + 1));
      } else if (statement.dtype == DType::kFloat32) {
        value = text("uintBitsToFloat({})", value);
      } else if (is_floating(statement.dtype)) {
        value = text("widen({}, {})[{}]", value, static_cast<int>(statement.dtype), first % 4 / 2);
      } else if (access.element_bytes < 4) {
        value = text("bitfieldExtract({}({}), {}, {}){}", is_signed ? "int" : "uint", value, first % 4 * 8,
                     access.element_bytes * 8, statement.dtype == DType::kBool ? " != 0" : "");
      }
      add(text("{0} {1} = {0}({2});", spell(target->type), spell(target), value));
      first += access.element_bytes;
    }
  }

  std::vector<std::string> words_of(const Statement& statement) {
    const Access access(statement);
    std::vector<std::string> words(access.parts * access.words);
    for (size_t lane = 0; lane < statement.targets.size(); ++lane) {
      const std::string value = spell(statement.targets[lane]);
      const size_t first = lane * access.element_bytes;
      std::string& word = words[first / 4];
      if (statement.dtype == DType::kInt64) {
        word = text("uint({})", value);
        words[first / 4 + 1] = text("uint({} >> 32)", value);
      } else if (statement.dtype == DType::kFloat32) {
        word = text("floatBitsToUint({})", value);
      } else if (!is_floating(statement.dtype)) {
        word = text("bitfieldInsert({}, uint({}), {}, {})", word.empty() ? "0u" : word, value, first % 4 * 8,
                    access.element_bytes * 8);
      } else if (word.empty()) {
        const bool has_next = lane + 1 < statement.targets.size();
        word = text("narrow(vec2({}, {}), {})", value, has_next ? spell(statement.targets[lane + 1]) : "0",
                    static_cast<int>(statement.dtype));
      }
    }
    return words;
  }

  void store(const Statement& statement) override {
    const Access access(statement);
    const std::vector<std::string> words = words_of(statement);
    const std::string type = access.bytes < 4 ? text("uint{}_t", 8 * access.bytes) : access.type;
    for (size_t part = 0; part < access.parts; ++part) {
      std::string list;
      for (size_t word = 0; word < access.words; ++word)
        list += (word > 0 ? ", " : "") + words[part * access.words + word];
      add(text("{} = {}({});", item(statement, part), type, list), statement.guard);
    }
  }
};

}  // namespace

std::vector<FusedStep> generate_kernels(const Target& target, std::span<const StepOutline> steps) {
  constexpr int64_t kThreadsForUnit = 1024;
  constexpr double kWorkForTerm = 32;
  const Capabilities& can = target.can;
  std::vector<FusedStep> fused;
  for (generator::Fusion& fusion :
       generator::fuse(steps, {can.subgroup_size, can.most_threads, can.units * kThreadsForUnit}, 0)) {
    Launches launches(target);
    for (const generator::Program& program : fusion.programs) {
      Shader shader(program.threads, GlslPrinter().print(program));
      const size_t inputs = fusion.step.inputs.size();
      for (size_t tensor = 0; tensor < program.tensor_count; ++tensor) {
        shader.pointer(text("tensor{}", tensor), tensor < inputs    ? Pointer{Pointer::kInput, tensor}
                                                 : tensor == inputs ? Pointer::output()
                                                                    : Pointer{Pointer::kScratch});
      }
      for (size_t index = 0; index < program.numbers.size(); ++index)
        shader.number(text("number{}", index), program.numbers[index]);
      if (!fusion.names.empty()) shader.reports(fusion.names);
      launches.add(shader, program.blocks, kWorkForTerm * fusion.terms);
    }
    if (!fusion.programs.empty()) fusion.step.kernel.run = std::move(launches).finish("").run;
    fused.push_back(std::move(fusion.step));
  }
  return fused;
}

}  // namespace doppio::vulkan
