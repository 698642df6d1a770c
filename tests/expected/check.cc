// Runs the commands of the current folder's checks.json, and compares their results with the reference
// library's:
//
//   expected_check DOPPIO FLAGS    FLAGS are the USE flags that are on, with commas between them
//
// makers/case.py describes the file. DOPPIO_TEST_DEVICE chooses the device, and DOPPIO_EMULATOR starts a
// cross build.
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "core/error.h"
#include "formats/json.h"
#include "formats/npy.h"

namespace doppio {
namespace {

constexpr int kSkipped = 77;

std::string for_shell(std::string_view word) {
  std::string quoted = " '";
  for (const char character : word) quoted += character == '\'' ? "'\\''" : std::string(1, character);
  return quoted + '\'';
}

std::string output_of(const std::string& command) {
  // NOLINTNEXTLINE(cert-env33-c): every word is quoted.
  std::FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) reject("it did not start");
  std::string output;
  for (int character = 0; (character = std::fgetc(pipe)) != EOF;) output += static_cast<char>(character);
  if (pclose(pipe) != 0) reject("it failed");
  return output;
}

double largest_in(const Json& value) {
  double largest = value.is_number() ? std::abs(value.as_real("")) : 0;
  if (!value.is_array()) return largest;
  for (const Json& item : value.as_items("")) largest = std::max(largest, largest_in(item));
  return largest;
}

// `found` may have more keys. A number may be off by `tolerance` times the largest under its key.
void compare(const Json& found, const Json& wanted, double tolerance, double scale) {
  if (wanted.is_object()) {
    for (const Json::Member& member : wanted.as_members(""))
      within(member.key,
             [&] { compare(found[member.key], member.value, tolerance, largest_in(member.value)); });
  } else if (wanted.is_array()) {
    const auto items = found.as_items("it");
    if (items.size() != wanted.as_items("").size())
      reject("it has {} items, not {}", items.size(), wanted.as_items("").size());
    for (size_t index = 0; index < items.size(); ++index)
      within(text("{}", index), [&] { compare(items[index], wanted.as_items("")[index], tolerance, scale); });
  } else {
    const bool is_real = wanted.is_number() && wanted.serialize().find_first_of(".e") != std::string::npos;
    const bool agrees = is_real ? std::abs(found.as_real("it") - wanted.as_real("")) <= tolerance * scale
                                : found.serialize() == wanted.serialize();
    if (!agrees) reject("it is {}, not {}", found.serialize(), wanted.serialize());
  }
}

Tensor load_npy(const std::string& path) { return read_npy(MappedFile::open(path)->bytes()); }

void compare(const Tensor& found, const Tensor& wanted, double tolerance) {
  if (found.shape() != wanted.shape()) reject("it is {}, not {}", describe(found), describe(wanted));
  const std::vector<double> numbers = found.to_doubles();
  const std::vector<double> right = wanted.to_doubles();
  double scale = 0;
  for (const double number : right) scale = std::max(scale, std::abs(number));
  for (size_t index = 0; index < right.size(); ++index) {
    if (!(std::abs(numbers[index] - right[index]) <= tolerance * scale))
      reject("element {} is {}, not {}", index, numbers[index], right[index]);
  }
}

void run_check(const std::string& program, const Json& check, const std::string& scratch) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  const char* emulator = std::getenv("DOPPIO_EMULATOR");
  std::string command = (emulator != nullptr ? emulator : "") + for_shell(program);
  for (const Json& argument : check.items("arguments")) {
    const std::string& word = argument.as_string("an argument");
    command += for_shell(word.starts_with("$OUT") ? scratch + word.substr(4) : word);
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  if (const char* device = std::getenv("DOPPIO_TEST_DEVICE")) command += " --device" + for_shell(device);
  within(command, [&] {
    const double tolerance = check.real("tolerance");
    compare(Json::parse(output_of(command + " --json")), check["json"], tolerance, 0);
    for (const Json::Member& file : check.members("files")) {
      within(file.key, [&] {
        compare(load_npy(text("{}/{}", scratch, file.key)), load_npy(file.value.as_string("")), tolerance);
      });
    }
  });
}

int run_checks(const std::string& program, const std::string& flags, const std::string& scratch) {
  const Json checks = Json::read("checks.json");
  int status = kSkipped;
  for (const Json& check : checks.items("checks")) {
    if (check.has("needs") &&
        text(",{},", flags).find(text(",{},", check.string("needs"))) == std::string::npos)
      continue;
    run_check(program, check, scratch);
    status = 0;
  }
  return status;
}

}  // namespace
}  // namespace doppio

int main(int count, char** arguments) {
  std::string scratch = std::filesystem::temp_directory_path() / "doppio-XXXXXX";
  if (count < 2 || mkdtemp(scratch.data()) == nullptr) return 1;
  int status = 1;
  try {
    status = doppio::run_checks(arguments[1], count > 2 ? arguments[2] : "", scratch);
  } catch (const doppio::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  std::filesystem::remove_all(scratch);
  return status;
}
