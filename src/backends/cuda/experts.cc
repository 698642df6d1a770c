// doppio.Experts: routing, perhaps a sort by expert, two grouped products, and the weighted sum.
#include "graph/operators/experts.h"

#include "backends/cuda/tile_product.h"

namespace doppio::cuda {
namespace {

static_assert(kMostExperts == Routing::kMostExperts && Routing::kMostUsed <= kWarpSize);

// The tokens in a group. Sorting pays once choices often meet at an expert.
int choose_group(const Routing& routing, int64_t tokens) {
  const int64_t choices = tokens * routing.used;
  if (tokens == 1 || 2 * choices <= routing.count) return 1;
  return choices <= kFewTokens * routing.count ? kFewTokens : kManyTokens;
}

class Mixture {
 public:
  // With a group of 0, it computes in float32.
  Mixture(const Target& target, const Binding& binding, const Experts& op, int group)
      : gpu_(target.gpu),
        routing_(op.routing),
        group_(std::max(group, 1)),
        tokens_(binding.output().shape[0]),
        width_(binding.output().shape[1]),
        hidden_width_(binding.input(Experts::kFirstMatrix).shape[0]),
        choices_(tokens_ * routing_.used),
        rows_(group_ * std::min(choices_, choices_ / group_ + routing_.count)),
        up_(DType::kFloat32, rows_, width_, hidden_width_),
        down_(DType::kFloat32, rows_, hidden_width_, width_) {
    for (size_t role = 0; role < op.encodings.size(); ++role) {
      (role == op.down_role() ? down_ : up_)
          .add(pack_stack(target, binding, op.input_of(role), routing_.count, op.encodings[role]), 1);
    }
    up_.stack.is_gated = op.is_gated();
    up_.ending.activation = arguments_of(op.activation);
    up_.ending.is_squared = op.is_squared;
    up_plan_ = plan(up_, group == 0);
    down_plan_ = plan(down_, group == 0);
  }

  bool fits() const { return up_plan_ && down_plan_ && rows_ * deepest() <= kMaxElements; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Frame& frame) const {
    route(frame);
    if (is_sorted()) sort(frame);
    multiply(frame, up_, *up_plan_, frame.input(Experts::kX), static_cast<int>(routing_.used),
             hidden_.in(frame));
    multiply(frame, down_, *down_plan_, hidden_.in(frame), 0, results_.in(frame));
    const CombineArguments arguments = {results_.in(frame),
                                        weights_.in(frame),
                                        is_sorted() ? places_.in(frame) : nullptr,
                                        frame.input<float>(Experts::kResidual),
                                        frame.output<float>(),
                                        static_cast<uint32_t>(tokens_ * width_),
                                        divisor_of(width_),
                                        static_cast<int>(routing_.used)};
    CudaStream::of(frame).launch(combine_, &arguments);
  }

 private:
  template <typename T>
  struct Scratch {
    size_t offset;
    T* in(const Frame& frame) const { return reinterpret_cast<T*>(frame.scratch + offset); }
  };

  template <typename T>
  Scratch<T> scratch_for(int64_t count) {
    return {reserve(scratch_bytes_, count * sizeof(T))};
  }

  bool is_sorted() const { return group_ > 1; }
  int64_t deepest() const { return round_up(std::max(width_, hidden_width_), kTileDepth); }

  std::optional<DirectProduct> plan(const Product& product, bool is_exact) const {
    if (!is_exact) return plan_direct(gpu_, product, "multiply_experts", group_, group_);
    ProductArguments arguments = {};
    arguments.stack = product.stack;
    return DirectProduct{
        arguments, launch_for(gpu_, "multiply_experts_f32", rows_ * product.ending.columns * kWarpSize)};
  }

  void route(const Frame& frame) const {
    const RouteArguments arguments = {frame.input<float>(Experts::kLogits),
                                      frame.input<float>(Experts::kBias),
                                      experts_.in(frame),
                                      weights_.in(frame),
                                      static_cast<int>(tokens_),
                                      static_cast<int>(routing_.count),
                                      static_cast<int>(routing_.used),
                                      static_cast<int>(routing_.groups),
                                      static_cast<int>(routing_.used_groups),
                                      routing_.scale,
                                      routing_.is_sigmoid,
                                      routing_.normalizes};
    CudaStream::of(frame).launch(route_, &arguments);
  }

  void sort(const Frame& frame) const {
    const SortArguments arguments = {experts_.in(frame),
                                     places_.in(frame),
                                     group_experts_.in(frame),
                                     static_cast<int>(choices_),
                                     static_cast<int>(routing_.count),
                                     group_,
                                     static_cast<int>(rows_ / group_)};
    CudaStream::of(frame).launch(sort_, &arguments);
  }

  // `sharing` is as RoundChoicesArguments has it.
  void multiply(const Frame& frame, const Product& product, const DirectProduct& direct, const void* x,
                int sharing, float* output) const {
    ProductArguments arguments = direct.arguments;
    arguments.input = product.input;
    arguments.input.x = x;
    arguments.ending = product.ending;
    arguments.ending.output = output;
    arguments.groups = {(is_sorted() ? group_experts_ : experts_).in(frame),
                        static_cast<int>(round_up(product.ending.columns, kTileRows)), std::max(sharing, 1)};
    if (is_sorted()) {
      arguments.rounded = {halves_.in(frame), factors_.in(frame), group_};
      RoundChoicesArguments rounding = {arguments.input, arguments.rounded, places_.in(frame), sharing};
      rounding.input.tokens = static_cast<int>(choices_);
      CudaStream::of(frame).launch(round_, &rounding);
    }
    CudaStream::of(frame).launch(direct.launch, &arguments);
  }

  const Gpu& gpu_;
  Routing routing_;
  int group_;
  int64_t tokens_;
  int64_t width_;
  int64_t hidden_width_;
  int64_t choices_;
  int64_t rows_;  // At most, with the padding.
  Product up_;
  Product down_;
  std::optional<DirectProduct> up_plan_;
  std::optional<DirectProduct> down_plan_;

  Launch route_ = overlapping(launch_for(gpu_, "route_tokens", (tokens_ * kWarpSize)));
  Launch sort_ = overlapping_launch(gpu_, "sort_choices_by_expert", 1, kMostExperts);
  Launch round_ = overlapping(launch_for(gpu_, "round_choices_f16", (choices_ * kWarpSize)));
  Launch combine_ = overlapping(launch_for(gpu_, "combine_experts", (tokens_ * width_)));

  size_t scratch_bytes_ = 0;
  Scratch<int> experts_ = scratch_for<int>(choices_);
  Scratch<float> weights_ = scratch_for<float>(choices_);
  Scratch<int> places_ = scratch_for<int>(choices_);
  Scratch<int> group_experts_ = scratch_for<int>(rows_ / group_);
  Scratch<float> factors_ = scratch_for<float>(rows_);
  Scratch<uint16_t> halves_ = scratch_for<uint16_t>(is_sorted() ? rows_ * deepest() : 0);
  Scratch<float> hidden_ = scratch_for<float>(rows_ * hidden_width_);
  Scratch<float> results_ = scratch_for<float>(rows_ * width_);
};

}  // namespace

Kernel bind_experts(const Target& target, const Binding& binding) {
  const auto is_packable = [](const Operand& matrix) { return matrix.constant && matrix.size() > 0; };
  if (!std::ranges::all_of(binding.inputs().subspan(Experts::kFirstMatrix), is_packable)) return {};
  const Experts op = Experts::read(binding.attributes());
  const Shape& shape = binding.output().shape;
  const int64_t hidden_width = binding.input(Experts::kFirstMatrix).shape[0];

  // Each is slower than the one before, and asks less of the sizes and of shared memory.
  std::vector<int> groups = {0};
  if (may_round(target) && shape[1] % kVectorWidth == 0 && hidden_width % kVectorWidth == 0) {
    groups = {choose_group(op.routing, shape[0]), kFewTokens, 0};
    if (std::max(shape[1], hidden_width) > kLongestShortToken) std::erase(groups, 1);
  }
  for (const int group : groups) {
    const Mixture mixture(target, binding, op, group);
    if (mixture.fits())
      return {group == 0 ? "experts_f32" : "experts", mixture, mixture.scratch_bytes(),
              inputs_from(Experts::kFirstMatrix)};
  }
  return {};
}

}  // namespace doppio::cuda
