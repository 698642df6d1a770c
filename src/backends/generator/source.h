// The body of a kernel, as it is written: in the part of C that CUDA and OpenCL share.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace doppio::generator {

class Source {
 public:
  // A constant that holds `expression`. In one scope, each expression is computed once.
  std::string let(const std::string& type, const std::string& expression);

  // A new variable, which may be assigned to.
  std::string variable(const std::string& type, const std::string& initial);

  void add(const std::string& statement);

  // Braces, after a header such as "for (...)".
  void open(const std::string& header);
  void close();

  // Anything else that holds until the scope closes. Null if the key is not there.
  const std::string* recall(const std::string& key) const;
  void remember(const std::string& key, const std::string& value) { scopes_.back()[key] = value; }

  // Sizes are arguments, so that one compiled kernel serves many shapes. number() spells out a power of two,
  // which is worth a kernel of its own. Both wrap to 32 bits.
  std::string number(int64_t value);
  std::string argument(int64_t value);

  // Of an unsigned number under 2^31.
  std::string quotient(const std::string& dividend, int64_t divisor);

  const std::string& body() const { return body_; }
  const std::vector<uint32_t>& arguments() const { return arguments_; }

 private:
  std::string body_;
  std::vector<std::map<std::string, std::string>> scopes_ = {{}};
  std::vector<uint32_t> arguments_;
  std::map<int64_t, std::string> numbers_;
  std::map<int64_t, std::string> divisors_;
  int names_ = 0;
};

}  // namespace doppio::generator
