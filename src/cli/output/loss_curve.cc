#include "cli/output/loss_curve.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace doppio::cli {
namespace {

constexpr double kLeft = 70;
constexpr double kRight = 620;
constexpr double kTop = 30;
constexpr double kBottom = 350;

struct Point {
  double step;
  double loss;
};

// A long run is drawn as the means of stretches of steps.
std::vector<Point> training_points(const std::vector<float>& losses) {
  constexpr size_t kMostPoints = 1000;
  const size_t stretch = (losses.size() + kMostPoints - 1) / kMostPoints;
  std::vector<Point> points;
  for (size_t first = 0; first < losses.size(); first += stretch) {
    const auto part = std::span(losses).subspan(first, std::min(stretch, losses.size() - first));
    points.push_back({static_cast<double>(first + part.size()),
                      std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(part.size())});
  }
  return points;
}

std::vector<Point> validation_points(const TrainResult& result) {
  const size_t steps_per_epoch = result.losses.size() / result.epochs.size();
  std::vector<Point> points;
  for (size_t epoch = 0; epoch < result.epochs.size(); ++epoch) {
    const float loss = result.epochs[epoch].validation_loss;
    if (std::isfinite(loss)) points.push_back({static_cast<double>((epoch + 1) * steps_per_epoch), loss});
  }
  return points;
}

// From zero to at least `largest`, in round steps.
struct Axis {
  explicit Axis(double largest) : tick(std::pow(10, std::floor(std::log10(largest)) - 1)) {
    constexpr double kMostTicks = 8;
    for (const double factor : {2.0, 2.5, 2.0, 2.0}) tick *= largest / tick > kMostTicks ? factor : 1;
    count = static_cast<int>(std::ceil(largest / tick));
  }

  double share(double value) const { return value / (tick * count); }

  double tick;
  int count;
};

}  // namespace

std::string draw_loss_curve(const TrainResult& result) {
  const std::vector<Point> series[] = {training_points(result.losses), validation_points(result)};
  double highest = 1e-30;
  for (const std::vector<Point>& points : series) {
    for (const Point& point : points) highest = std::max(highest, point.loss);
  }
  const Axis across(std::max(static_cast<double>(result.losses.size()), 5.0));
  const Axis up(highest);
  const auto x = [&](double step) { return std::lerp(kLeft, kRight, across.share(step)); };
  const auto y = [&](double loss) { return std::lerp(kBottom, kTop, up.share(loss)); };

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 400" font-family="sans-serif" font-size="13">)"
      R"(<title>Loss at each step</title><rect width="640" height="400" fill="white"/>)"
      "\n";
  const auto label = [&](double left, double base, const char* anchor, const std::string& words,
                         const char* color = "#333") {
    svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                       "\n",
                       left, base, anchor, color, words);
  };
  for (int tick = 0; tick <= up.count; ++tick) {
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", kLeft, y(tick * up.tick), kRight);
    label(kLeft - 8, y(tick * up.tick) + 4, "end", fmt::format("{:g}", tick * up.tick));
  }
  for (int tick = 0; tick <= across.count; ++tick)
    label(x(tick * across.tick), kBottom + 20, "middle", fmt::format("{:.0f}", tick * across.tick));
  label((kLeft + kRight) / 2, kBottom + 42, "middle", "step");

  constexpr const char* kNames[] = {"training loss", "validation loss"};
  constexpr const char* kColors[] = {"#0072b2", "#d55e00"};
  for (int index = 0; index < 2 && !series[index].empty(); ++index) {
    std::string points;
    for (const Point& point : series[index])
      points += fmt::format("{:.1f},{:.1f} ", x(point.step), y(point.loss));
    const bool is_dot = series[index].size() == 1;
    svg += fmt::format(
        R"(<polyline points="{}{}" fill="none" stroke="{}" stroke-width="{}" stroke-linecap="round" stroke-linejoin="round"/>)"
        "\n",
        points, is_dot ? points : "", kColors[index], is_dot ? 6 : 1.5);
    label(kLeft + 110 * index, kTop - 12, "start", kNames[index], kColors[index]);
  }
  return svg + "</svg>\n";
}

}  // namespace doppio::cli
