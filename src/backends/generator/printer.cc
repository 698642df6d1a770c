#include "backends/generator/printer.h"

namespace doppio::generator {

std::string Printer::spell(Type type) {
  constexpr const char* kNames[] = {"bool", "int", "u32", "i64", "u64", "float"};
  return kNames[static_cast<int>(type)];
}

std::string Printer::spell_literal(const Expression& literal) {
  const auto low = static_cast<uint32_t>(literal->number);
  switch (literal->type) {
    case Type::kBool:
      return low != 0 ? "true" : "false";
    case Type::kInt:
      return convert("int", text("{}u", low));
    case Type::kUnsigned:
      return text("{}u", low);
    case Type::kFloat:
      return text("from_bits({}u)", low);
    default:
      return convert(spell(literal->type), text("{}ul", static_cast<uint64_t>(literal->number)));
  }
}

std::string Printer::spell(const Expression& expression) {
  std::vector<std::string> parts;
  for (const Expression& operand : expression->operands) parts.push_back(spell(operand));
  switch (expression->kind) {
    case Expression::kLiteral:
      return spell_literal(expression);
    case Expression::kVariable:
      return text("v{}", expression->number);
    case Expression::kArgument:
      return text("NUMBER({})", expression->number);
    case Expression::kThread:
      return "THREAD";
    case Expression::kBlock:
      return "BLOCK";
    case Expression::kConversion:
      return convert(spell(expression->type), parts[0]);
    case Expression::kOperator:
      return parts.size() == 1 ? text("({}{})", expression->name, parts[0])
                               : text("({} {} {})", parts[0], expression->name, parts[1]);
    case Expression::kSelection:
      return text("({} ? {} : {})", parts[0], parts[1], parts[2]);
    case Expression::kCall:
      return text("{}({}{})", function(expression->name), parts[0], parts.size() > 1 ? ", " + parts[1] : "");
    case Expression::kShuffle:
      return text("SHUFFLE({}, {})", parts[0], expression->number);
    case Expression::kElement:
      break;
  }
  return text("v{}[{}]", expression->number, parts[0]);
}

void Printer::add(const std::string& line, const Guard& guard) {
  body_.append(2 * depth_, ' ');
  if (!guard.empty()) body_ += text("if ({}) ", spell(guard));
  body_.append(line) += '\n';
}

void Printer::print(const Statement& statement) {
  const auto operand = [&](size_t index) { return spell(statement.operands[index]); };
  const Expression target = statement.targets.empty() ? Expression() : statement.targets.front();
  switch (statement.kind) {
    case Statement::kDeclare:
      return add(text("{} {} = {};", variable_type(target->type), spell(target), operand(0)));
    case Statement::kDeclareArray:
      return declare_shared(
          text("{} v{}[{}];", spell(target->type), target->number, target->operands[0]->number + 1));
    case Statement::kAssign:
      return add(text("{} = {};", spell(target), operand(0)), statement.guard);
    case Statement::kLoad:
      return load(statement);
    case Statement::kStore:
      return store(statement);
    case Statement::kLoop:
      add(text("while ({}) {{", operand(0)));
      ++depth_;
      return;
    case Statement::kEnd:
      --depth_;
      return add("}");
    case Statement::kBarrier:
      return add("BARRIER;");
    case Statement::kReturn:
      return add("return;", statement.guard);
    case Statement::kReport:
      return add(text("REPORT({}, {}, {}, {});", operand(0), operand(1), operand(2), operand(3)),
                 statement.guard);
  }
}

std::string Printer::print(const Program& program) {
  body_.clear();
  declarations_.clear();
  for (const Statement& statement : program.body) print(statement);
  std::string declarations;
  for (const std::string& line : declarations_) declarations += line + '\n';
  return frame(program, declarations, body_);
}

}  // namespace doppio::generator
