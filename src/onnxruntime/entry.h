// How a C++ function becomes an entry of OrtApi, ONNX Runtime's table of functions.
#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "onnxruntime/status.h"

namespace doppio::ort {

template <typename T>
T& required(T* pointer) {
  if (pointer == nullptr) reject("an argument that is required is null");
  return *pointer;
}

template <typename T>
std::span<T> list_of(T* first, size_t count) {
  return count == 0 ? std::span<T>() : std::span<T>(&required(first), count);
}

// A parameter as C passes it. References and string views are pointers that must not be null.
template <typename T>
struct Parameter {
  using Raw = T;
  static T read(T value) { return value; }
};

template <typename T>
struct Parameter<T&> {
  using Raw = T*;
  static T& read(T* pointer) { return required(pointer); }
};

template <>
struct Parameter<std::string_view> {
  using Raw = const char*;
  static std::string_view read(const char* text) { return &required(text); }
};

// Guarded<f>::call takes f's parameters as C passes them, and returns what f throws as a status.
template <auto function>
struct Guarded;

template <typename... Parameters, void (*function)(Parameters...)>
struct Guarded<function> {
  static Status* call(typename Parameter<Parameters>::Raw... arguments) noexcept {
    try {
      function(Parameter<Parameters>::read(arguments)...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }
};

// In the table's order. A name starts with kNoStatus if its entry returns something other than a status.
std::span<const std::string_view> entry_names();
inline constexpr char kNoStatus = '-';

class Table {
 public:
  // More than have names, for programs that were built for a later version.
  static constexpr size_t kSlotCount = 640;

  // Every entry that no file adds is refused.
  Table();

  const void* slots() const { return slots_.data(); }

  template <auto function>
  void add(std::string_view name) {
    add_plain(name, Guarded<function>::call);
  }

  // An entry that returns a member of an object.
  template <auto member>
  void add_getter(std::string_view name) {
    add_member<member>(name, member);
  }

  template <typename Object>
  void add_constructor(std::string_view name) {
    add<construct<Object>>(name);
  }

  template <typename Object>
  void add_destructor(std::string_view name) {
    add_plain(name, destroy<Object>);
  }

  // An entry that cannot fail, or has no way to say so.
  template <typename Result, typename... Parameters>
  void add_plain(std::string_view name, Result (*function)(Parameters...) noexcept) {
    set(name, reinterpret_cast<Slot>(function));
  }

  // Entries that succeed and do nothing, such as those that tune ONNX Runtime's own threads and arenas.
  void accept(std::initializer_list<std::string_view> names);

 private:
  using Slot = void (*)();

  template <auto member, typename Object, typename Member>
  static void get(const Object& object, Member& result) {
    result = object.*member;
  }

  template <auto member, typename Object, typename Member>
  void add_member(std::string_view name, Member Object::*) {
    add<get<member, Object, Member>>(name);
  }

  template <typename Object>
  static void construct(Object*& result) {
    result = new Object();
  }

  template <typename Object>
  static void destroy(Object* object) noexcept {
    delete object;
  }

  void set(std::string_view name, Slot function);

  std::array<Slot, kSlotCount> slots_{};
};

// Each is in the file of its name.
void add_binding_entries(Table& table);
void add_container_entries(Table& table);
void add_environment_entries(Table& table);
void add_key_value_entries(Table& table);
void add_memory_entries(Table& table);
void add_metadata_entries(Table& table);
void add_option_entries(Table& table);
void add_provider_entries(Table& table);
void add_run_entries(Table& table);
void add_session_entries(Table& table);
void add_status_entries(Table& table);
void add_string_entries(Table& table);
void add_type_entries(Table& table);
void add_value_entries(Table& table);

}  // namespace doppio::ort
