// Every flag of the command. gflags holds each one's value, default and description.
#pragma once

#include <gflags/gflags_declare.h>

#include <string>
#include <string_view>

DECLARE_double(atol);
DECLARE_string(device);
DECLARE_bool(dot);
DECLARE_bool(dynamic);
DECLARE_bool(json);
DECLARE_string(labels);
DECLARE_uint32(memory_limit);
DECLARE_uint32(nesting_limit);
DECLARE_string(output_dir);
DECLARE_string(precision);
DECLARE_string(profile);
DECLARE_bool(reference);
DECLARE_double(rtol);
DECLARE_int32(runs);
DECLARE_double(scaled_tol);
DECLARE_string(shape);
DECLARE_int32(threads);
DECLARE_int32(top);
DECLARE_string(type);

namespace doppio::cli {

struct Flag {
  std::string name;         // With dashes between its words, and none before it.
  std::string value;        // What help calls its value; empty for a switch. FILE and DIR complete as paths.
  std::string suggestions;  // Values to complete, separated by spaces.
  std::string description;  // With the default, unless that is empty, zero or off.

  std::string synopsis() const { return "--" + name + (value.empty() ? "" : " " + value); }
};

Flag describe_flag(std::string_view name);

// Throws UsageError if the flag cannot have this value.
void set_flag(std::string_view name, const std::string& value);

bool was_given(std::string_view name);

}  // namespace doppio::cli
