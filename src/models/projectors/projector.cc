#include "models/projectors/projector.h"

#include <cmath>

#include "models/projectors/kinds.h"
#include "nn/activation.h"
#include "nn/linear.h"

namespace doppio::models {

Term ProjectorGraph::patch_weight(std::string_view part) const {
  return (root / "v.patch_embd").parameter(part, {settings.width, 3, settings.patch, settings.patch});
}

Term ProjectorGraph::embed_patches(const Term& pixels, const Term& weight) const {
  return nn::project(pixels, weight.reshape({settings.width, -1}),
                     (root / "v.patch_embd").bias(settings.width));
}

Term ProjectorGraph::feed_forward(const nn::Scope& up, const nn::Scope& down, const Term& x) const {
  return nn::linear(down, nn::activate(nn::linear(up, x, rows_of(up)), settings.activation), settings.width);
}

Term ProjectorGraph::join_patches(const Term& x) const {
  return x.reshape({1, -1, settings.merge * settings.merge * settings.width});
}

Term ProjectorGraph::average_patches(const Term& x) const {
  return x.reshape({-1, settings.merge * settings.merge, settings.width})
      .reduce("ReduceMean", {1})
      .reshape({1, -1, settings.width});
}

const Shape& ProjectorGraph::shape_of(const std::string& name, size_t rank) const {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.shape.size() != rank)
    fail(Fault::kInvalidFile, "it has no tensor {} with {} axes", name, rank);
  return found->second.shape;
}

nn::Rotation ProjectorGraph::rotation(int64_t depth, int64_t first_axis) const {
  if (depth < 4 || depth % 4 != 0)
    fail(Fault::kInvalidFile, "a head of {} cannot be rotated on two axes", depth);
  const std::vector<float> half = nn::Frequencies::plain(settings.rotary_base, depth / 2).radians;
  nn::Frequencies frequencies = {half};
  frequencies.radians.insert(frequencies.radians.end(), half.begin(), half.end());
  Integers axes(half.size(), first_axis);
  axes.resize(2 * half.size(), 1 - first_axis);
  return {places, axes, frequencies, depth};
}

std::span<const ProjectorKind> projector_kinds() {
  static const ProjectorKind kinds[] = {gemma3_projector(), gemma4_projector(), idefics3_projector(),
                                        qwen3_projector()};
  return kinds;
}

void Projector::check() const {
  constexpr int64_t kLongestSide = 1 << 12;
  constexpr int64_t kMostPixels = 1 << 28;
  const auto expect = [](int64_t value, int64_t lowest, int64_t highest, const char* what) {
    if (value < lowest || value > highest)
      fail(Fault::kInvalidFile, "{} must be from {} to {}, but is {}", what, lowest, highest, value);
  };
  expect(settings.patch, 1, kLongestSide, "a patch's side");
  expect(settings.merge, 1, kLongestSide / settings.patch, "the side of a token's square of patches");
  expect(settings.heads, 1, settings.width, "the number of heads");
  if (settings.most_pixels != 0) {
    expect(settings.most_pixels, settings.token_side() * settings.token_side(), kMostPixels,
           "the most pixels");
    expect(settings.fewest_pixels, 0, settings.most_pixels, "the fewest pixels");
  } else {
    expect(settings.side, settings.token_side(), kLongestSide, "an image's side");
    if (settings.side / settings.patch % settings.merge != 0)
      fail(Fault::kInvalidFile, "{} patches are not whole groups of {}", settings.side / settings.patch,
           settings.merge);
  }
  for (size_t color = 0; color < settings.mean.size(); ++color) {
    if (!std::isfinite((1 - settings.mean[color]) / settings.deviation[color]))
      fail(Fault::kInvalidFile, "an image cannot be normalised by a mean of {} and a deviation of {}",
           settings.mean[color], settings.deviation[color]);
  }
}

std::shared_ptr<Graph> Projector::build() const {
  auto graph = std::make_shared<Graph>();
  Folding no_folding;
  Builder builder(*graph, graph->nodes().end(), no_folding);
  nn::StoredWeights weights(checkpoint->tensors, nn::Blocks::kAll);
  const auto input = [&](const char* name, DType dtype, const Dims& shape) {
    return Term(builder, graph->add_input(name, {.dtype = dtype, .shape = shape}));
  };
  const int64_t patches = settings.side / settings.patch;
  const Dim count = settings.most_pixels != 0 ? Dim::unknown() : Dim(patches * patches);
  const ProjectorGraph model = {
      settings,
      output_width,
      checkpoint->tensors,
      weights,
      {builder, weights},
      input("patches", DType::kFloat32, {Dim(1), count, Dim(3 * settings.patch * settings.patch)}),
      input("places", DType::kInt64, {count, Dim(2)})};
  graph->add_output(kind->encode(model).reshape({-1, output_width}));

  // The file may hold an encoder for sound too.
  weights.ignore("a.");
  weights.ignore("mm.a.");
  weights.refuse_unused(kind->type);
  graph->sweep();
  return graph;
}

}  // namespace doppio::models
