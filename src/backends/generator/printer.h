// Turns a program into text. What the languages spell alike is here, and each back end gives the rest.
#pragma once

#include <set>

#include "backends/generator/generator.h"

namespace doppio::generator {

// A language's prelude defines:
//
//   u32, i64, u64                     types
//   THREAD, BLOCK, BARRIER, NUMBER(n)
//   REPORT(error, index, extent, name), and SHUFFLE(value, distance) if there are warps
//   multiply_high, divide, is_nan, from_bits, round_f16, round_bf16, and C's functions of floats
class Printer {
 public:
  virtual ~Printer() = default;

  std::string print(const Program& program);

 protected:
  // The whole text. `declarations` are those that declare() was given.
  virtual std::string frame(const Program& program, const std::string& declarations,
                            const std::string& body) = 0;

  virtual std::string convert(const std::string& type, const std::string& value) = 0;
  virtual std::string function(std::string_view name) { return std::string(name); }
  virtual std::string variable_type(Type type) { return spell(type); }
  virtual void declare_shared(const std::string& array) = 0;
  virtual void load(const Statement& statement) = 0;
  virtual void store(const Statement& statement) = 0;

  std::string spell(const Expression& expression);
  static std::string spell(Type type);

  void add(const std::string& line, const Guard& guard = {});
  void declare(const std::string& line) { declarations_.insert(line); }

 private:
  std::string spell_literal(const Expression& literal);
  void print(const Statement& statement);

  std::string body_;
  std::set<std::string> declarations_;
  size_t depth_ = 1;
};

// The part of C that CUDA and OpenCL share. Their preludes also define:
//
//   Address                    a type of 64 bits
//   GLOBAL, SHARED, FUNCTION   qualifiers of tensors, of a block's memory and of functions
//   TENSOR(n), to_bits(float), from_f16(u16), to_f16(float)
class CPrinter : public Printer {
 protected:
  virtual const char* prelude() const = 0;

  // Up to the start of the body. The kernel is named "generated", and has a parameter `Arguments arguments`.
  virtual std::string head(const Program& program) const = 0;

 private:
  std::string frame(const Program& program, const std::string& declarations, const std::string& body) final;
  std::string convert(const std::string& type, const std::string& value) final;
  void declare_shared(const std::string& array) final { add("SHARED " + array); }
  void load(const Statement& statement) final;
  void store(const Statement& statement) final;

  std::string pack_type(const Statement& statement);
  std::string pack_in_tensor(const Statement& statement);
};

}  // namespace doppio::generator
