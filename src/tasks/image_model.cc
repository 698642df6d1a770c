#include "tasks/image_model.h"

#include <cstring>

namespace doppio::tasks {
namespace {

// One image fills the host's cores already.
constexpr int64_t kImagesOnDevice = 32;

// So many rows, which repeat the images if there are too few.
Tensor stack(std::span<const Tensor> images, int64_t rows) {
  if (rows == 1) return images[0];
  Shape shape = images[0].shape();
  shape[0] = rows;
  Tensor batch = Tensor::allocate(images[0].dtype(), shape);
  const size_t size = images[0].byte_count();
  for (int64_t row = 0; row < rows; ++row)
    std::memcpy(batch.bytes() + row * size, images[row % images.size()].bytes(), size);
  return batch;
}

}  // namespace

const Port* ImageModel::find_input(const Runner& graph) {
  if (const Port* named = graph.input("pixel_values")) return named;
  return graph.inputs().size() == 1 && graph.inputs()[0].facts.rank() == 4 ? graph.inputs().data() : nullptr;
}

ImageModel::ImageModel(const Loader& loader, const ModelSource& files, Runner graph,
                       std::initializer_list<std::string_view> outputs)
    : graph_(std::move(graph), files, outputs),
      input_(*find_input(graph_.runner())),
      preprocessor_(loader.load_preprocessor(files.model().path)),
      wanted_(input_of(input_, preprocessor_->limit())) {}

void ImageModel::run(std::span<const Tensor> images, const NamedTensors& others, const BatchOptions& options,
                     FunctionRef<void(size_t, const Tensor&)> use) const {
  const int64_t fixed_rows = input_.facts.dim(0).is_known() ? input_.facts.dim(0).value() : 0;
  const auto inputs_for = [&](std::span<const Tensor> rows) {
    NamedTensors inputs = others;
    inputs[input_.name] = stack(rows, std::max(fixed_rows, std::ssize(rows)));
    return graph_.complete(std::move(inputs));
  };
  size_t done = 0;
  Tensors waiting;
  const auto flush = [&] {
    const Tensor output = graph_.run({inputs_for(waiting)}, options).at(0);
    if (output.rank() < 2 || output.size() == 0 || output.shape()[0] < std::ssize(waiting))
      fail(Fault::kUnsupported, "its output \"{}\" is {}, not a vector for each image", graph_.output().name,
           describe(output));
    for (int64_t row = 0; row < std::ssize(waiting); ++row) use(done++, output.rows(row, row + 1));
    waiting.clear();
    if (options.progress) options.progress(done);
  };

  const int64_t most = fixed_rows != 0 ? fixed_rows : graph_.is_on_device() ? kImagesOnDevice : 1;
  for (size_t index = 0; index < images.size(); ++index) {
    Tensor next = within(text("image {}", index + 1),
                         [&] { return preprocessor_->prepare_image(images[index], wanted_).input; });
    if (!waiting.empty() && (std::ssize(waiting) == most || next.shape() != waiting[0].shape() ||
                             (waiting.size() == 1 && !graph_.can_join(inputs_for(waiting))))) {
      flush();
    }
    waiting.push_back(std::move(next));
  }
  if (!waiting.empty()) flush();
}

}  // namespace doppio::tasks
