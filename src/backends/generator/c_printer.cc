#include "backends/generator/printer.h"

namespace doppio::generator {
namespace {

constexpr const char* kTypes = R"(
typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
)";

constexpr const char* kFunctions = R"(
#define NUMBER(index) arguments.numbers[index]
FUNCTION float divide(float x, float y) { return x / y; }
FUNCTION bool is_nan(float x) { return x != x; }
FUNCTION float from_bf16(u16 x) { return from_bits((u32)x << 16); }
FUNCTION u16 to_bf16(float x) { return x != x ? 0x7fc0 : (to_bits(x) + 0x7fff + (to_bits(x) >> 16 & 1)) >> 16; }
FUNCTION float round_f16(float x) { return from_f16(to_f16(x)); }
FUNCTION float round_bf16(float x) { return from_bf16(to_bf16(x)); }
)";

struct Storage {
  DType dtype;
  const char* type;
  const char* widen = "";
  const char* narrow = "";
};

const Storage& storage_of(DType dtype) {
  static constexpr Storage kStorages[] = {{DType::kFloat32, "float"},
                                          {DType::kFloat16, "u16", "from_f16", "to_f16"},
                                          {DType::kBfloat16, "u16", "from_bf16", "to_bf16"},
                                          {DType::kInt64, "i64"},
                                          {DType::kInt32, "int"},
                                          {DType::kInt16, "short"},
                                          {DType::kUint16, "u16"},
                                          {DType::kInt8, "i8"},
                                          {DType::kUint8, "u8"},
                                          {DType::kBool, "u8", "0 != "}};
  return *std::ranges::find(kStorages, dtype, &Storage::dtype);
}

}  // namespace

std::string CPrinter::frame(const Program& program, const std::string& declarations,
                            const std::string& body) {
  return text(
      "{}{}{}typedef struct {{ Address tensors[{}], report, names; u32 numbers[{}]; }} "
      "Arguments;\n{}{}\n{}}}\n",
      kTypes, prelude(), kFunctions, program.tensor_count, round_up(std::ssize(program.numbers), 2),
      declarations, head(program), body);
}

std::string CPrinter::convert(const std::string& type, const std::string& value) {
  return text("(({}){})", type, value);
}

// Neighbours are one aligned structure, which the compiler moves at once.
std::string CPrinter::pack_type(const Statement& statement) {
  constexpr size_t kWidestLoad = 16;
  const char* element = storage_of(statement.dtype).type;
  const size_t count = statement.targets.size();
  std::string name = text("{}x{}", element, count);
  declare(text("typedef struct __attribute__((aligned({}))) {{ {} at[{}]; }} {};",
               std::min(kWidestLoad, count * element_size(statement.dtype)), element, count, name));
  return name;
}

std::string CPrinter::pack_in_tensor(const Statement& statement) {
  return text("*(GLOBAL {}*)((GLOBAL {}*)TENSOR({}) + {})", pack_type(statement),
              storage_of(statement.dtype).type, statement.tensor, spell(statement.operands[0]));
}

void CPrinter::load(const Statement& statement) {
  const std::string pack = spell(statement.targets[0]) + "_pack";
  add(text("{} {} = {{{{0}}}};", pack_type(statement), pack));
  add(text("{} = {};", pack, pack_in_tensor(statement)), statement.guard);
  for (size_t lane = 0; const Expression& target : statement.targets) {
    add(text("{} {} = {}({}.at[{}]);", spell(target->type), spell(target), storage_of(statement.dtype).widen,
             pack, lane++));
  }
}

void CPrinter::store(const Statement& statement) {
  const Storage& storage = storage_of(statement.dtype);
  std::string list;
  for (const Expression& value : statement.targets)
    list += text("({}){}({}), ", storage.type, storage.narrow, spell(value));
  add(text("{{ {} pack = {{{{{}}}}}; {} = pack; }}", pack_type(statement), list, pack_in_tensor(statement)),
      statement.guard);
}

}  // namespace doppio::generator
