// A language model's projector, with its preprocessing: from an image to the rows that stand for its tokens.
#pragma once

#include <list>

#include "generate/decoder.h"
#include "models/projectors/projector.h"
#include "tasks/runner.h"

namespace doppio::tasks {

// Any number of threads may use one at once. It loads the weights for the first image.
class ImageEncoder {
 public:
  ImageEncoder(models::Projector projector, ModelOptions options, std::function<Backends()> create_backends);

  const models::ProjectorKind& kind() const { return *projector_.kind; }

  // These two read no pixel.
  models::ImageLayout lay_out(const Tensor& image) const;
  int64_t count_tokens(const models::ImageView& view) const;

  // One for each view, without its place. The latest results are kept for callers with the same key, so a
  // chat's later turns do not encode its images again.
  using Views = std::vector<generate::PromptImage>;
  Views encode(const Tensor& image, const std::string& cache_key, const RunOptions& options) const;

  // The same, with rows that were computed before. `find_rows` gives a view's, which must have that shape.
  Views adopt(const Tensor& image, const std::string& cache_key,
              FunctionRef<Tensor(size_t view, const Shape& shape)> find_rows) const;

  // Of its weights, which the first call reads.
  std::string digest() const;

 private:
  struct Remembered {
    std::string key;
    Views views;
  };

  std::shared_ptr<const Session> session() const;
  std::string digest_of(const Tensor& image) const;
  Tensors cut_patches(const Tensor& image, const models::ImageView& view) const;
  Views recall(const std::string& key) const;
  void add_view(Views& views, const models::ImageView& view, Tensor rows, const std::string& digest) const;
  void remember(const std::string& key, const Views& views) const;

  models::Projector projector_;
  ModelOptions options_;
  std::function<Backends()> create_backends_;
  uint64_t seed_;  // It is secret, so that nobody can make two images with one digest.
  mutable Mutex mutex_;
  mutable std::shared_ptr<const Session> session_;
  mutable std::string digest_;
  mutable std::list<Remembered> remembered_;  // The latest first.
};

}  // namespace doppio::tasks
