#include "tasks/image_encoder.h"

#include <xxhash.h>

#include <random>

#include "core/convert.h"
#include "media/resize.h"
#include "tasks/state/model_identity.h"

namespace doppio::tasks {
namespace {

constexpr size_t kMostRememberedBytes = size_t{256} << 20;
constexpr size_t kMostRememberedImages = 1024;

// By models::Resampling.
constexpr media::Filter kFilters[] = {media::Filter::kNearest, media::Filter::kLanczos,
                                      media::Filter::kBilinear, media::Filter::kBicubic};

uint64_t secret_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

ImageEncoder::ImageEncoder(models::Projector projector, ModelOptions options,
                           std::function<Backends()> create_backends)
    : projector_(std::move(projector)),
      options_(std::move(options)),
      create_backends_(std::move(create_backends)),
      seed_(secret_seed()) {}

models::ImageLayout ImageEncoder::lay_out(const Tensor& image) const {
  const media::Extent extent = media::extent_of(image);
  return kind().lay_out(projector_.settings, {extent.height, extent.width});
}

int64_t ImageEncoder::count_tokens(const models::ImageView& view) const {
  const int64_t side = projector_.settings.token_side();
  return (view.size.height / side) * (view.size.width / side);
}

// It is made outside the lock, which must be brief. If two threads race, one's is dropped before it has run.
std::shared_ptr<const Session> ImageEncoder::session() const {
  if (const std::lock_guard lock(mutex_); session_) return session_;
  const auto made = within("its image encoder", [&] {
    return std::make_shared<const Session>(projector_.build(), options_, create_backends_());
  });
  const std::lock_guard lock(mutex_);
  if (!session_) session_ = made;
  return session_;
}

std::string ImageEncoder::digest_of(const Tensor& image) const {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(image.bytes(), image.byte_count(), seed_);
  return text("{:016x}{:016x}{:016x}", hash.high64, hash.low64, image.shape()[1]);
}

// The inputs of models::ProjectorGraph.
Tensors ImageEncoder::cut_patches(const Tensor& image, const models::ImageView& view) const {
  const models::ProjectorSettings& settings = projector_.settings;
  const int64_t side = settings.patch;
  const int64_t merge = settings.merge;
  const int64_t columns = view.size.width / settings.token_side();
  const int64_t count = count_tokens(view) * merge * merge;
  const int64_t stride = image.shape()[1] * media::kColors;
  const Tensor patches = Tensor::allocate(DType::kFloat32, {1, count, media::kColors * side * side});
  const Tensor places = Tensor::allocate(DType::kInt64, {count, 2});

  float* number = patches.data<float>();
  int64_t* place = places.data<int64_t>();
  for (int64_t index = 0; index < count; ++index) {
    const int64_t token = index / (merge * merge);
    const int64_t row = *place++ = token / columns * merge + index / merge % merge;
    const int64_t column = *place++ = token % columns * merge + index % merge;
    const uint8_t* corner = image.data<uint8_t>() + (view.top + row * side) * stride +
                            (view.left + column * side) * media::kColors;
    for (int64_t color = 0; color < media::kColors; ++color) {
      for (int64_t y = 0; y < side; ++y) {
        for (int64_t x = 0; x < side; ++x) {
          const auto level =
              static_cast<float>(corner[y * stride + x * media::kColors + color] * settings.rescale);
          *number++ = (level - settings.mean[color]) / settings.deviation[color];
        }
      }
    }
  }
  return {patches, places};
}

ImageEncoder::Views ImageEncoder::recall(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(remembered_, key, &Remembered::key);
  if (found == remembered_.end()) return {};
  remembered_.splice(remembered_.begin(), remembered_, found);
  return found->views;
}

void ImageEncoder::remember(const std::string& key, const Views& views) const {
  const std::lock_guard lock(mutex_);
  remembered_.push_front({key, views});
  size_t bytes = 0;
  size_t count = 0;
  for (const Remembered& entry : remembered_) {
    for (const generate::PromptImage& view : entry.views) bytes += view.rows.byte_count();
    if (count == kMostRememberedImages || (count > 0 && bytes > kMostRememberedBytes)) break;
    ++count;
  }
  remembered_.resize(count);
}

void ImageEncoder::add_view(Views& views, const models::ImageView& view, Tensor rows,
                            const std::string& digest) const {
  views.push_back({0, std::move(rows), view.size.width / projector_.settings.token_side(),
                   text("{}{:04x}", digest, views.size())});
}

ImageEncoder::Views ImageEncoder::adopt(const Tensor& image, const std::string& cache_key,
                                        FunctionRef<Tensor(size_t, const Shape&)> find_rows) const {
  const std::string digest = digest_of(image);
  Views views = recall(digest + cache_key);
  if (!views.empty()) return views;
  for (const models::ImageView& view : lay_out(image).views)
    add_view(views, view, find_rows(views.size(), {count_tokens(view), projector_.output_width}), digest);
  remember(digest + cache_key, views);
  return views;
}

std::string ImageEncoder::digest() const {
  if (const std::lock_guard lock(mutex_); !digest_.empty()) return digest_;
  const std::string made = state::digest_of_weights(*projector_.checkpoint);
  const std::lock_guard lock(mutex_);
  return digest_ = made;
}

ImageEncoder::Views ImageEncoder::encode(const Tensor& image, const std::string& cache_key,
                                         const RunOptions& options) const {
  const std::string digest = digest_of(image);
  Views views = recall(digest + cache_key);
  if (!views.empty()) return views;

  const models::ProjectorSettings& settings = projector_.settings;
  const models::ImageLayout layout = lay_out(image);
  Tensors resized;
  for (const auto [height, width] : layout.resizings) {
    const media::Extent extent = {height, width};
    resized.push_back(media::resize(resized.empty() ? image : resized.back(), {extent, extent},
                                    kFilters[static_cast<int>(settings.resampling)], 0));
  }
  for (const models::ImageView& view : layout.views) {
    const Tensor rows = on_host(session()->run(cut_patches(resized[view.resizing], view), options)[0]);
    add_view(views, view, convert(rows, DType::kFloat32), digest);
  }
  remember(digest + cache_key, views);
  return views;
}

}  // namespace doppio::tasks
