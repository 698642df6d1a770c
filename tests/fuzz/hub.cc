// Fuzzes what reads the hub's answers, a model's name, and the files that name other files. The input's parts
// are separated by form feeds: an answer, a name, and the contents of each file that the answer lists.
#include <filesystem>

#include "attempt.h"
#include "hub/listing.h"
#include "hub/name.h"
#include "hub/needed_files.h"
#include "scratch_file.h"

namespace {

using namespace doppio;
using namespace doppio::hub;

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\f'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

void expect_inside(const Listing& listing) {
  for (const auto& [name, file] : listing) {
    for (const std::string& path : {name, file.hash()}) {
      const std::filesystem::path placed = std::filesystem::path("/cache") / path;
      if (placed.lexically_normal().string() != "/cache/" + path) std::abort();
    }
  }
}

// The folder has one file of each kind that names others.
std::string snapshot_holding(std::string_view contents) {
  static const ScratchFile file("model.onnx");
  const std::filesystem::path path =
      file.holding(reinterpret_cast<const uint8_t*>(contents.data()), contents.size());
  for (const char* name : {"modules.json", "model.safetensors.index.json"}) {
    std::error_code is_there;
    create_symlink(path, path.parent_path() / name, is_there);
  }
  return path.parent_path();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view answer = take_part(input);
  const std::optional<ModelName> name = ModelName::parse(take_part(input));
  attempt([&] { parse_commit(answer); });
  attempt([&] { parse_next_page(answer); });

  Listing listing;
  attempt([&] { listing = parse_tree_record(answer); });
  attempt([&] { add_tree_page(answer, listing); });
  expect_inside(listing);
  const FileNames files = names_in(listing);
  if (names_in(parse_tree_record(serialize_tree_record(listing))) != files) std::abort();

  const std::string snapshot = snapshot_holding(input);
  for (const Need need : {Need::kAnyModel, Need::kOnnxFile, Need::kCheckpoint, Need::kAdapter,
                          Need::kSettings, Need::kPipeline}) {
    attempt([&] {
      const Choice choice = choose_in_repository(files, name ? name->type : "", need);
      for (const std::string& needed : find_needed_files(files, choice, need, snapshot)) {
        if (!files.contains(needed)) std::abort();
      }
    });
  }
  return 0;
}
