// Decoding, encoding and drawing, by OpenCV.
#include <cmath>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "core/build.h"
#include "core/error.h"
#include "media/modules.h"

namespace doppio::media {
namespace {

constexpr int kWhite = 255;

cv::Mat view_of(const Tensor& image) {
  return {static_cast<int>(image.shape()[0]), static_cast<int>(image.shape()[1]), CV_8UC3, image.bytes()};
}

cv::Mat to_bytes(const cv::Mat& pixels, int white) {
  if (pixels.depth() == CV_8U && white <= 0) return pixels;
  const bool is_real = pixels.depth() == CV_32F || pixels.depth() == CV_64F;
  if (!is_real && pixels.depth() != CV_16U && pixels.depth() != CV_8U) {
    fail(Fault::kInvalidFile, "the image has signed pixels, which have no agreed range");
  }
  if (white <= 0) white = is_real ? 1 : UINT16_MAX;
  cv::Mat bytes;
  pixels.convertTo(bytes, CV_8U, static_cast<double>(kWhite) / white);
  return bytes;
}

// `pixels` has grey, or blue, green and red; then perhaps alpha.
Tensor lay_on_white(const cv::Mat& pixels, bool is_premultiplied) {
  const int channels = pixels.channels();
  const bool has_alpha = channels % 2 == 0;
  const Tensor image = Tensor::allocate(DType::kUint8, {pixels.rows, pixels.cols, kColors});
  if (!has_alpha) {
    cv::cvtColor(pixels, view_of(image), channels == 1 ? cv::COLOR_GRAY2RGB : cv::COLOR_BGR2RGB);
    return image;
  }

  uint8_t* target = image.data<uint8_t>();
  for (int row = 0; row < pixels.rows; ++row) {
    const uint8_t* pixel = pixels.ptr(row);
    for (int column = 0; column < pixels.cols; ++column, pixel += channels) {
      const int alpha = pixel[channels - 1];
      for (int color = 0; color < kColors; ++color) {
        *target++ = on_white(pixel[channels == 2 ? 0 : kColors - 1 - color], alpha, is_premultiplied);
      }
    }
  }
  return image;
}

cv::Mat without_alpha(const cv::Mat& pixels) {
  if (pixels.channels() % 2 != 0) return pixels;
  std::vector<cv::Mat> planes;
  cv::split(pixels, planes);
  planes.pop_back();
  cv::Mat colors;
  cv::merge(planes, colors);
  return colors;
}

Tensor decode(Bytes file, const PixelHints& hints) {
  if (file.size() > INT32_MAX) fail(Fault::kLimit, "an image file can have at most 2 GiB");
  try {
    const cv::Mat bytes(1, static_cast<int>(file.size()), CV_8U, const_cast<std::byte*>(file.data()));
    const cv::Mat pixels = cv::imdecode(bytes, cv::IMREAD_UNCHANGED);
    if (pixels.empty())
      fail(Fault::kInvalidFile, "the image is damaged, or of a kind that this OpenCV does not read");
    // libtiff multiplies 8-bit colours by their alpha.
    return lay_on_white(to_bytes(hints.ignores_alpha ? without_alpha(pixels) : pixels, hints.white),
                        hints.is_tiff_with_straight_alpha && pixels.depth() == CV_8U);
  } catch (const cv::Exception& error) {
    fail(Fault::kInvalidFile, "OpenCV cannot read the image: {}", std::string(error.err));
  }
}

Tensor encode(const Tensor& image, const std::string& extension) {
  try {
    if (extension.size() < 2 || !cv::haveImageWriter(extension)) {
      reject("an image's name must end in a format that OpenCV writes, such as .jpg or .png");
    }
    cv::Mat pixels;
    cv::cvtColor(view_of(image), pixels, cv::COLOR_RGB2BGR);
    std::vector<uint8_t> bytes;
    if (!cv::imencode(extension, pixels, bytes)) reject("OpenCV cannot write the image as {}", extension);
    return Tensor::from(bytes);
  } catch (const cv::Exception& error) {
    reject("OpenCV cannot write the image as {}: {}", extension, std::string(error.err));
  }
}

// On a tab above the corner, or below it at the image's top.
void draw_caption(cv::Mat& canvas, cv::Point corner, const cv::Scalar& color, const std::string& caption,
                  int line) {
  constexpr int kFont = cv::FONT_HERSHEY_SIMPLEX;
  const double scale = std::max(line / 4.0, 0.4);
  const int stroke = std::max(line / 2, 1);
  int descent = 0;
  const cv::Size size = cv::getTextSize(caption, kFont, scale, stroke, &descent);
  const cv::Size tab(size.width + 2 * line, size.height + descent + line);
  corner.x = std::max(std::min(corner.x, canvas.cols - tab.width), 0);
  if (corner.y >= tab.height) corner.y -= tab.height;

  cv::rectangle(canvas, cv::Rect(corner, tab), color, cv::FILLED);
  const bool is_light = color.dot({0.299, 0.587, 0.114}) > kWhite / 2.0;
  cv::putText(canvas, caption, corner + cv::Point(line, size.height + line), kFont, scale,
              cv::Scalar::all(is_light ? 0 : kWhite), stroke, cv::LINE_AA);
}

void draw_box(const Tensor& image, const Box& box, uint32_t color, const std::string& caption) {
  constexpr int kPixelsPerLine = 300;
  cv::Mat canvas = view_of(image);
  const auto inside = [](float position, int size) {
    return static_cast<int>(std::lrint(std::fmin(std::fmax(position, 0.0F), static_cast<float>(size - 1))));
  };
  const cv::Point first(inside(box.left, canvas.cols), inside(box.top, canvas.rows));
  const cv::Point last(inside(box.right, canvas.cols), inside(box.bottom, canvas.rows));
  const cv::Scalar channels(color >> 16 & 0xFF, color >> 8 & 0xFF, color & 0xFF);
  const int line = std::max(std::max(canvas.rows, canvas.cols) / kPixelsPerLine, 1);
  cv::rectangle(canvas, first, last, channels, line);
  if (!caption.empty()) draw_caption(canvas, first, channels, caption, line);
}

}  // namespace
}  // namespace doppio::media

extern "C" __attribute__((visibility("default"))) const void* doppio_module_opencv() {
  using namespace doppio::media;
  static const ImageModule module = {doppio::kBuildId, decode, encode, draw_box};
  return &module;
}
