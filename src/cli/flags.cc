#include "cli/flags.h"

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <cctype>

#include "cli/usage_error.h"

// A description starts with "VALUE: " or "VALUE (suggestion...): " if the flag takes a value.
DEFINE_double(atol, 1e-7, "X: absolute tolerance; overrides a folder's data.json");
DEFINE_string(device, "cpu", "NAME (cpu cuda xnnpack): where to run: cpu, cuda, cuda:N or xnnpack");
DEFINE_bool(dot, false, "run once, and print the plan as a Graphviz graph");
DEFINE_bool(dynamic, false, "do not calibrate; use the samples only to measure the error");
DEFINE_bool(json, false, "print one JSON object");
DEFINE_string(labels, "", "FILE: class names, one a line; implies --top 5");
DEFINE_uint32(memory_limit, 0, "MIB: most memory for one tensor or plan; by default, the machine's");
DEFINE_uint32(nesting_limit, 0, "N: deepest nesting of subgraphs and functions; by default, 32");
DEFINE_string(output_dir, "", "DIR: write each output to DIR/<name>.npy, or .pb if NumPy lacks its type");
DEFINE_string(precision, "model", "TYPE (model fp32 fp16 bf16 tf32): model, fp32, fp16, bf16 or tf32");
DEFINE_string(profile, "", "FILE: print the time by kernel, and write a Chrome trace to FILE");
DEFINE_bool(reference, false, "use no fusion and no tuned kernel; slow, for checking results");
DEFINE_double(rtol, 1e-3, "X: tolerance relative to each expected value; overrides a folder's data.json");
DEFINE_int32(runs, 0, "N: timed runs; by default, as many as take two seconds");
DEFINE_double(scaled_tol, 0,
              "X: tolerance relative to each output's largest magnitude, instead of the others");
DEFINE_string(shape, "", "SHAPES: shapes of generated inputs, such as ids=1x128,mask=1x128");
DEFINE_int32(threads, 0, "N: CPU threads; by default, the cores that affinity and cgroup allow");
DEFINE_int32(top, 0, "K: print the K best classes for each row of the first output");
DEFINE_string(type, "int8", "TYPE (int8): what to quantise to");

namespace doppio::cli {
namespace {

gflags::CommandLineFlagInfo look_up(std::string_view name) {
  std::string identifier(name);
  std::replace(identifier.begin(), identifier.end(), '-', '_');
  return gflags::GetCommandLineFlagInfoOrDie(identifier.c_str());
}

}  // namespace

Flag describe_flag(std::string_view name) {
  const gflags::CommandLineFlagInfo info = look_up(name);
  Flag flag{std::string(name), "", "", info.description};
  if (info.type == "bool") return flag;

  const std::string head = info.description.substr(0, info.description.find(':'));
  flag.value = head.substr(0, head.find(' '));
  if (const size_t open = head.find('('); open != std::string::npos) {
    flag.suggestions = head.substr(open + 1, head.size() - open - 2);
  }

  flag.description.erase(0, head.size() + 2);
  if (!info.default_value.empty() && info.default_value != "0") {
    const bool is_real = info.type == "double";  // gflags prints these with 17 digits.
    const std::string value = is_real ? fmt::format("{}", std::stod(info.default_value)) : info.default_value;
    flag.description += fmt::format(" (default: {})", value);
  }
  return flag;
}

void set_flag(std::string_view name, const std::string& value) {
  const gflags::CommandLineFlagInfo info = look_up(name);
  const bool is_number = info.type != "bool" && info.type != "string";
  // No numeric flag has a use for a sign, "inf" or "nan", all of which gflags would take.
  const bool is_plausible =
      !value.empty() &&
      (!is_number || std::isdigit(static_cast<unsigned char>(value[0])) != 0 || value[0] == '.');
  if (is_plausible && !gflags::SetCommandLineOption(info.name.c_str(), value.c_str()).empty()) return;

  const char* wanted = "a whole number, 0 or more";
  if (info.type == "double") wanted = "a number, 0 or more";
  if (info.type == "bool") wanted = "true or false";
  if (info.type == "string") wanted = "a value";
  throw UsageError(fmt::format("--{} needs {}, but got \"{}\"", name, wanted, value));
}

bool was_given(std::string_view name) { return !look_up(name).is_default; }

}  // namespace doppio::cli
