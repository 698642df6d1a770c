#include "cli/inputs/media_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/inputs/inputs.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/elements.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

bool is_meant_as_tensor(const std::string& path) {
  std::error_code ignored;
  if (has_extension(path, {".npy", ".npz", ".pb"}) || !fs::is_regular_file(path, ignored)) return true;
  return read_start(path, 6) == "\x93NUMPY";
}

bool takes_images(const Port& port) {
  const bool has_colors = port.rank == 3 && (port.shape[0] == 3 || port.shape[2] == 3);
  return (is_floating(port.dtype) || port.dtype == DOPPIO_UINT8) && (port.rank >= 4 || has_colors);
}

// A film has pictures and sound, so the input decides which is meant.
Medium medium_of(const std::string& path, const Port& port) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) && (takes_images(port) || port.rank < 0)) return Medium::kImages;
  if (is_meant_as_tensor(path)) return Medium::kTensor;
  if (is_meant_as_image(path)) return Medium::kImage;
  if (takes_images(port)) return Medium::kVideo;
  return is_floating(port.dtype) ? Medium::kSound : Medium::kTensor;
}

class Sorter {
 public:
  Sorter(const Model& model, const Tensors& given) : ports_(model.inputs()), free_(ports_) {
    std::erase_if(free_, [&](const Port* port) { return given.find(port->name) != nullptr; });
  }

  // False if the operand names no input.
  bool take_named(const std::string& operand) {
    const auto port = std::ranges::find_if(
        ports_, [&](const Port* one) { return operand.starts_with(std::string(one->name) + '='); });
    if (port == ports_.end()) return false;
    if (std::erase(free_, *port) == 0)
      throw UsageError(fmt::format("input \"{}\" is given twice", (*port)->name));
    take(**port, operand.substr(std::string_view((*port)->name).size() + 1));
    return true;
  }

  void take_unnamed(const std::string& path) {
    std::error_code ignored;
    if (is_assignment(path)) {
      sorted.tensors.push_back(path);  // read_inputs() says that there is no such input.
    } else if (continues_images(path)) {
      MediaInput& last = sorted.media.back();
      const bool is_folder = fs::is_directory(path, ignored);
      for (const std::string& image : is_folder ? list_images(path) : std::vector{path})
        last.paths.push_back(image);
      last.medium = Medium::kImages;
    } else if (!free_.empty()) {
      take(*free_.front(), path);
      free_.erase(free_.begin());
    } else {
      surplus.push_back(path);
    }
  }

  SortedOperands sorted;
  std::vector<std::string> surplus;

 private:
  bool continues_images(const std::string& path) const {
    const auto is_still = [](Medium medium) { return medium == Medium::kImage || medium == Medium::kImages; };
    return !sorted.media.empty() && is_still(sorted.media.back().medium) &&
           (free_.empty() || !takes_images(*free_.front())) &&
           is_still(medium_of(path, *sorted.media.back().port));
  }

  void take(const Port& port, const std::string& path) {
    const Medium medium = medium_of(path, port);
    if (medium == Medium::kTensor) {
      sorted.tensors.push_back(fmt::format("{}={}", port.name, path));
    } else {
      sorted.media.push_back(
          {&port, medium, medium == Medium::kImages ? list_images(path) : std::vector{path}});
    }
  }

  std::vector<const Port*> ports_;
  std::vector<const Port*> free_;
};

}  // namespace

bool is_meant_as_image(const std::string& path) {
  return is_image(path) || has_extension(path, {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp",
                                                ".avif", ".heic", ".heif", ".hif"});
}

std::vector<std::string> list_images(const std::string& folder) {
  std::error_code failure;
  const fs::directory_iterator entries(folder, failure);
  if (failure) throw std::system_error(failure, folder);

  std::vector<std::string> paths;
  size_t others = 0;
  for (const fs::directory_entry& entry : entries) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (!entry.is_directory(failure) && is_meant_as_image(entry.path())) {
      paths.push_back(entry.path());
    } else {
      ++others;
    }
  }
  if (paths.empty()) throw std::runtime_error(folder + " has no images");
  if (others > 0)
    print_note(fmt::format("{}: skipped {} that {}", folder, others,
                           others == 1 ? "is not an image" : "are not images"));
  std::ranges::sort(paths);
  return paths;
}

SortedOperands sort_operands(const Model& model, Operands operands, const Tensors& given) {
  Sorter sorter(model, given);
  std::vector<std::string> unnamed;
  for (const std::string& operand : unpack_archives(model, operands)) {
    if (!sorter.take_named(operand)) unnamed.push_back(operand);
  }
  for (const std::string& path : unnamed) sorter.take_unnamed(path);

  // With tensors alone, read_inputs() knows which inputs are taken, and lists them in its error.
  for (const std::string& path : sorter.surplus) {
    if (!sorter.sorted.media.empty() || given.size() > 0)
      throw std::runtime_error("no input is left for " + path);
    sorter.sorted.tensors.push_back(path);
  }
  return sorter.sorted;
}

void add_mask(const Model& model, std::string_view name, const Tensor& input, Tensors& inputs) {
  const Shape sizes = input.shape();
  for (const Port* port : model.inputs()) {
    if (port->name != name || inputs.find(name) != nullptr || port->rank < 2 ||
        port->rank > std::ssize(sizes))
      continue;
    // It has the input's batch and its last axes.
    Shape shape(sizes.end() - port->rank, sizes.end());
    shape[0] = sizes[0];
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = port->shape[axis] >= 0 ? port->shape[axis] : shape[axis];

    const Tensor ones = Tensor::zeros(DOPPIO_UINT8, shape);
    std::fill_n(ones.data<uint8_t>(), ones.size(), 1);
    inputs.add(port->name, ones.convert(port->dtype));
  }
}

}  // namespace doppio::cli
