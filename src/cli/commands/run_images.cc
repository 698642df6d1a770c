#include "cli/commands/run_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <map>

#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/elements.h"
#include "cli/output/progress_bar.h"
#include "cli/output/report.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kUsualBatch = 8;

// An image or a frame, ready for the model.
struct Picture {
  std::string path;  // Empty for a frame.
  int64_t frame = 0;
  double seconds = 0;
  std::string failure;  // Why the file cannot be read.
  Shape shape;
  Tensor image;  // Kept only to draw on.
  Tensor input;
  Placement placement = {};
};

int64_t fixed_batch_of(const Port& port) { return port.rank == 4 ? port.shape[0] : -1; }

// The most images in a run.
size_t choose_batch(const ImageRun& run) {
  const Port& port = *run.source.port;
  const int64_t fixed = port.rank == 3 ? 1 : fixed_batch_of(port);
  if (const std::optional<uint32_t> wanted = run.options.batch) {
    if (fixed < 0 || fixed == *wanted) return *wanted;
    throw std::runtime_error(
        fmt::format("input \"{}\" is {}, so --batch cannot be {}", port.name, port.description, *wanted));
  }
  if (fixed > 0) return fixed;
  return port.rank == 4 && run.other_inputs.size() == 0 ? kUsualBatch : 1;
}

// The last picture fills any rows that are left.
Tensor stack(std::span<const Picture> pictures, int64_t rows) {
  const Tensor& first = pictures[0].input;
  if (rows == 1) return first;
  Shape shape = first.shape();
  shape[0] = rows;
  const Tensor batch = Tensor::zeros(first.dtype(), shape);
  for (int64_t row = 0; row < rows; ++row) {
    const Tensor& input = pictures[std::min(row, std::ssize(pictures) - 1)].input;
    std::memcpy(static_cast<char*>(batch.bytes()) + row * first.byte_count(), input.bytes(),
                first.byte_count());
  }
  return batch;
}

// The result borrows the memory of `outputs`.
Tensors row_of(const Tensors& outputs, int64_t row, int64_t rows) {
  if (rows == 1) return outputs;
  Tensors result;
  for (const auto& [name, tensor] : outputs) {
    Shape shape = tensor.shape();
    const bool is_numeric = tensor.dtype() != DOPPIO_STRING && !is_container(tensor.dtype());
    if (shape.empty() || shape[0] != rows || !is_numeric || tensor.byte_count() < tensor.size()) {
      throw std::runtime_error(
          fmt::format("output \"{}\" is {}, which cannot be split among {} images; try --batch 1", name,
                      format_type(tensor), rows));
    }
    shape[0] = 1;
    result.add(name,
               Tensor::wrap(tensor.dtype(),
                            static_cast<char*>(tensor.bytes()) + row * (tensor.byte_count() / rows), shape));
  }
  return result;
}

class Runner {
 public:
  explicit Runner(const ImageRun& run) : run_(run), batch_(choose_batch(run)) {}

  int run_files() {
    const std::span<const std::string> paths = run_.source.paths;
    expect_originals_kept();
    const size_t step = std::max<size_t>(batch_, run_.model.threads());
    for (size_t done = 0; done < paths.size(); done += step) {
      if (!is_single()) bar_.show(static_cast<double>(done) / static_cast<double>(paths.size()));
      for (Picture& picture : load_together(paths.subspan(done, std::min(step, paths.size() - done))))
        add(std::move(picture));
    }
    flush();
    return has_failed_ ? kExitFailed : kExitDone;
  }

  int run_video() {
    Video video =
        Video::open(run_.source.paths[0], {.notice = print_note, .memory_limit = run_.options.memory_limit});
    for (int64_t number = 0; const std::optional<Frame> frame = next_frame(video); ++number) {
      Picture picture = prepare(frame->image);
      picture.frame = number;
      picture.seconds = frame->seconds;
      add(std::move(picture));
    }
    flush();
    return kExitDone;
  }

 private:
  bool is_single() const { return run_.source.medium == Medium::kImage; }

  // The frames before a damaged place are still reported.
  std::optional<Frame> next_frame(Video& video) {
    try {
      return video.next();
    } catch (const Error&) {
      flush();
      throw;
    }
  }

  void expect_originals_kept() const {
    for (const fs::path path : run_.source.paths) {
      FileLedger::add_input(path);  // A later image is not read yet when the first result is written.
      std::error_code ignored;
      if (run_.options.draw.empty() ||
          !fs::equivalent(is_single() ? path : path.parent_path() / ".", run_.options.draw, ignored))
        continue;
      throw UsageError(fmt::format("--draw {} would replace {}", run_.options.draw, path.string()));
    }
    if (is_single() && !run_.options.draw.empty()) FileLedger::claim_output(run_.options.draw);
  }

  Picture prepare(const Tensor& image) const {
    Picture picture;
    picture.shape = image.shape();
    if (!run_.options.draw.empty()) picture.image = image;
    picture.input = run_.preprocessor.image(image, *run_.source.port, &picture.placement);
    return picture;
  }

  // One bad file among many does not stop the others.
  Picture load(const std::string& path) const {
    Picture picture;
    try {
      picture = prepare(load_image(path, run_.options.memory_limit));
    } catch (const Error& error) {
      if (is_single() || (error.status() != DOPPIO_ERROR_IO && error.status() != DOPPIO_ERROR_INVALID_FILE &&
                          error.status() != DOPPIO_ERROR_LIMIT))
        throw;
      picture.failure = error.what();
    }
    picture.path = path;
    return picture;
  }

  std::vector<Picture> load_together(std::span<const std::string> paths) const {
    std::vector<Picture> pictures(paths.size());
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t index = 0; (index = next++) < paths.size();) pictures[index] = load(paths[index]);
    };
    std::vector<std::future<void>> others(std::min<size_t>(run_.model.threads(), paths.size()) - 1);
    for (std::future<void>& other : others) other = std::async(std::launch::async, work);
    work();
    for (std::future<void>& other : others) other.get();
    return pictures;
  }

  void add(Picture picture) {
    if (!picture.failure.empty()) {
      bar_.wipe();
      print_error(picture.failure);
      has_failed_ = true;
      return;
    }
    if (!waiting_.empty() && !can_join(picture)) flush();
    waiting_.push_back(std::move(picture));
    if (waiting_.size() == batch_) flush();
  }

  // Unless --batch asks for it, images run together only if the graph proves that none affects another.
  bool can_join(const Picture& picture) {
    if (waiting_[0].input.shape() != picture.input.shape()) return false;
    if (run_.options.batch) return true;
    const auto [verdict, is_new] = are_rows_independent_.try_emplace(picture.input.shape(), true);
    try {
      if (is_new) run_.model.check_rows(waiting_inputs());
    } catch (const Error&) {
      verdict->second = false;
    }
    return verdict->second;
  }

  int64_t waiting_rows() const { return std::max(fixed_batch_of(*run_.source.port), std::ssize(waiting_)); }

  Tensors waiting_inputs() const {
    const Tensor batch = stack(waiting_, waiting_rows());
    Tensors inputs = run_.other_inputs;
    inputs.add(run_.source.port->name, batch);
    add_mask(run_.model, "pixel_mask", batch, inputs);
    return inputs;
  }

  void flush() {
    if (waiting_.empty()) return;
    const int64_t rows = waiting_rows();
    const Tensors outputs = run_.model.run(waiting_inputs());

    bar_.wipe();
    for (int64_t row = 0; row < std::ssize(waiting_); ++row)
      report(waiting_[row], row_of(outputs, row, rows));
    waiting_.clear();
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "standard output");
  }

  // Of the picture's folder under --output-dir, and of its drawing.
  std::string name_of(const Picture& picture) {
    if (is_single()) return "";
    if (picture.path.empty()) return fmt::format("{:06}", picture.frame);
    return unused_stem(fs::path(picture.path).filename(), used_names_);
  }

  void draw(const Picture& picture, const std::string& name, const std::vector<Detection>& detections) const {
    draw_detections(picture.image, detections);
    if (is_single()) {
      save_image(run_.options.draw, picture.image);
      return;
    }
    create_folder(run_.options.draw);
    const bool is_writable = name.ends_with(".jpg") || name.ends_with(".png");
    const fs::path path = fs::path(run_.options.draw) / (is_writable ? name : name + ".jpg");
    // "a.bmp" and "a.bmp.jpg" may both be images' names, but a video's frames cannot clash, and may be many.
    (picture.path.empty() ? FileLedger::check_output : FileLedger::claim_output)(path);
    save_image(path, picture.image);
  }

  void report(const Picture& picture, const Tensors& outputs) {
    const std::string name = name_of(picture);
    Report result(outputs, run_.labels, run_.options.report, name);
    if (run_.detector) {
      std::vector<Detection> detections = run_.detector->decode(
          outputs, picture.placement, picture.shape[0], picture.shape[1], run_.options.report.min_score);
      if (!run_.options.draw.empty()) draw(picture, name, detections);
      result.set_detections(std::move(detections));
    }

    if (is_single()) {
      result.print();
    } else if (picture.path.empty()) {
      result.print_record(Json::object({{"frame", picture.frame}, {"seconds", picture.seconds}}), true);
    } else if (run_.options.report.json) {
      result.print_record(Json::object({{"file", picture.path}}), true);
    } else {
      display("{}\n", picture.path);
      result.print_text();
    }
  }

  const ImageRun& run_;
  size_t batch_;
  std::vector<Picture> waiting_;
  std::map<Shape, bool> are_rows_independent_;
  std::set<std::string> used_names_;
  ProgressBar bar_;
  bool has_failed_ = false;
};

}  // namespace

int run_images(const ImageRun& run) {
  Runner runner(run);
  return run.source.medium == Medium::kVideo ? runner.run_video() : runner.run_files();
}

}  // namespace doppio::cli
