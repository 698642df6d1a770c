// A node's attributes.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/tensor.h"

namespace doppio {

class Graph;

// One named value. Its constructors are implicit, so that attributes read as {{"axis", 1}, {"mode", "edge"}}.
class Attribute {
 public:
  using Floats = std::vector<float>;
  using Strings = std::vector<std::string>;
  using Any =
      std::variant<int64_t, float, std::string, Integers, Floats, Strings, Tensor, std::shared_ptr<Graph>>;

  Attribute(std::string_view name, int value);
  Attribute(std::string_view name, int64_t value);
  Attribute(std::string_view name, float value);
  Attribute(std::string_view name, const char* value);
  Attribute(std::string_view name, std::string value);
  Attribute(std::string_view name, Integers value);
  Attribute(std::string_view name, Floats value);
  Attribute(std::string_view name, Strings value);
  Attribute(std::string_view name, Tensor value);
  Attribute(std::string_view name, std::shared_ptr<Graph> value);
  Attribute(const Attribute&);
  Attribute& operator=(const Attribute&);
  ~Attribute();

  const std::string& name() const;
  const Any& value() const;

  // The same value under another name.
  Attribute renamed(std::string_view name) const;

  // Null unless it holds a subgraph.
  Graph* graph() const;

  // A number or a string as a 0-d tensor, and a list as a 1-d one. Rejects a subgraph.
  Tensor to_tensor() const;

  friend bool operator==(const Attribute& left, const Attribute& right);

 private:
  friend class Attributes;
  struct Content;

  explicit Attribute(Content content);

  std::shared_ptr<const Content> content_;
};

// A getter without a default rejects a missing attribute; all reject one of the wrong type.
class Attributes {
 public:
  Attributes();
  Attributes(std::initializer_list<Attribute> attributes);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  float real(std::string_view name) const;
  float real(std::string_view name, float fallback) const;
  const std::string& string(std::string_view name) const;
  std::string string(std::string_view name, std::string_view fallback) const;
  const Integers& integers(std::string_view name) const;
  Integers integers(std::string_view name, Integers fallback) const;
  const Tensor& tensor(std::string_view name) const;
  Graph& graph(std::string_view name) const;

  // Empty if absent.
  Attribute::Floats reals(std::string_view name) const;
  Attribute::Strings strings(std::string_view name) const;

  // The position in `choices` of a string attribute, whose default is the first; rejects any other string.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  // Adds an attribute, or replaces the one of that name.
  void set(const Attribute& attribute);
  void erase(std::string_view name);

  std::vector<Attribute>::const_iterator begin() const { return attributes_.begin(); }
  std::vector<Attribute>::const_iterator end() const { return attributes_.end(); }

  friend bool operator==(const Attributes& left, const Attributes& right);

 private:
  template <typename T>
  const T& get(std::string_view name, const char* kind) const;

  std::vector<Attribute> attributes_;
};

}  // namespace doppio
