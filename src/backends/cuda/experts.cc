// doppio.Experts: routing, perhaps a sort by expert, two grouped products, and the weighted sum.
// doppio.GroupedLinear and GroupedMatMul are the same with given choices, one product and no sum.
#include "graph/operators/experts.h"

#include "backends/cuda/tile_product.h"

namespace doppio::cuda {
namespace {

static_assert(kMostExperts == Routing::kMostExperts && Routing::kMostUsed <= kWarpSize);

constexpr int kExactGroup = 0;  // In float32, with each choice by itself.

struct ChoiceSizes {
  int64_t tokens;
  int64_t used;
  int64_t count;
  int64_t deepest;

  int64_t choices() const { return tokens * used; }
};

// The tokens in a group. Each is slower than the one before, and asks less of the sizes and of shared memory.
// Sorting pays once choices often meet at an expert.
std::vector<int> groups_to_try(const Target& target, const ChoiceSizes& sizes, bool is_aligned) {
  if (!may_round(target) || !is_aligned) return {kExactGroup};
  std::vector<int> groups = {kBlockTokens, kManyTokens, kFewTokens, kExactGroup};
  if (sizes.choices() <= kManyTokens / 2 * sizes.count) std::erase(groups, kBlockTokens);
  if (sizes.choices() <= kFewTokens * sizes.count) std::erase(groups, kManyTokens);
  const bool seldom_meet =
      sizes.tokens == 1 || 2 * sizes.choices() <= sizes.count || sizes.choices() == sizes.count;
  if (seldom_meet && sizes.deepest <= kLongestShortToken) groups.insert(groups.begin(), 1);
  return groups;
}

int64_t padded_rows(const ChoiceSizes& sizes, int group) {
  return group * std::min(sizes.choices(), sizes.choices() / group + sizes.count);
}

int64_t experts_in_slab(int64_t count, int64_t weights_of_one) {
  return ceil_div(count, ceil_div(count, std::max<int64_t>(kMostSlabWeights / weights_of_one, 1)));
}

// Products in which each choice has its expert's matrices.
class ChosenProducts {
 public:
  struct Planned {
    Product product;
    std::optional<DirectProduct> direct;
    std::vector<std::shared_ptr<const StreamedSlab>> slabs =
        {};  // Each has `slab_experts`, if they are streamed.
    int slab_experts = 0;
  };

  ChosenProducts(const Gpu& gpu, const ChoiceSizes& sizes, int group, ScratchLayout& scratch)
      : gpu_(gpu),
        sizes_(sizes),
        is_exact_(group == kExactGroup),
        group_(std::max(group, 1)),
        rows_(padded_rows(sizes, group_)),
        experts_(scratch.reserve<int>(sizes.choices())),
        places_(scratch.reserve<int>(sizes.choices())),
        group_experts_(scratch.reserve<int>(rows_ / group_)),
        group_sizes_(scratch.reserve<int>(rows_ / group_)),
        used_(scratch.reserve<int>(sizes.count)),
        factors_(scratch.reserve<float>(rows_)),
        halves_(scratch.reserve<uint16_t>(is_sorted() ? rows_ * round_up(sizes.deepest, kTileDepth) : 0)) {}

  int64_t rows() const { return rows_; }  // At most, with the padding.
  bool fits() const { return rows_ * round_up(sizes_.deepest, kTileDepth) <= kMaxElements; }
  int* experts(const Frame& frame) const { return experts_.in(frame); }

  int* used(const Frame& frame) const { return used_.in(frame); }  // For each expert, if they are streamed.

  Planned plan(const Product& product) const {
    if (group_ == kBlockTokens) return {product, plan_blocks(product)};
    if (!is_exact_) return {product, plan_direct(gpu_, product, "multiply_experts", group_, group_)};
    ProductArguments arguments = {};
    arguments.stack = product.stack;
    return {product, DirectProduct{arguments, launch_for(gpu_, "multiply_experts_f32",
                                                         rows_ * product.ending.columns * kWarpSize)}};
  }

  Planned plan_streamed(const Product& product, const std::shared_ptr<const ExpertHistory>& history) const {
    Planned planned = plan(product);
    const int64_t tiles = ceil_div(product.ending.columns, kTileRows);
    planned.slab_experts = static_cast<int>(experts_in_slab(
        sizes_.count, int64_t{product.stack.tile_count} * kTileRows * product.input.padded_depth));
    for (int64_t first = 0; first < sizes_.count; first += planned.slab_experts) {
      const auto slab = std::make_shared<StreamedSlab>(gpu_, history);
      planned.slabs.push_back(slab);
      for (size_t matrix = 0; matrix < product.streamed.size(); ++matrix)
        slab->add(matrix, product.streamed[matrix], first * tiles,
                  std::min(first + planned.slab_experts, sizes_.count) * tiles);
    }
    return planned;
  }

  void sort(const Frame& frame) const {
    if (!is_sorted()) return;
    const SortArguments arguments = {experts_.in(frame),
                                     places_.in(frame),
                                     group_experts_.in(frame),
                                     group_sizes_.in(frame),
                                     static_cast<int>(sizes_.choices()),
                                     static_cast<int>(sizes_.count),
                                     group_,
                                     static_cast<int>(rows_ / group_)};
    CudaStream::of(frame).launch(sort_, &arguments);
  }

  // `groups` has the scales, the biases and the limit. Its `sharing` is as RoundChoicesArguments has it.
  void multiply(const Frame& frame, const Planned& planned, const InputRows& input, ExpertGroups groups,
                float* output, std::byte* slab_scratch = nullptr) const {
    ProductArguments arguments = planned.direct->arguments;
    arguments.input = input;
    arguments.ending = planned.product.ending;
    arguments.ending.output = output;
    if (is_sorted()) {
      arguments.rounded = {halves_.in(frame), factors_.in(frame), group_};
      RoundChoicesArguments rounding = {input, arguments.rounded, places_.in(frame), groups.sharing};
      rounding.input.tokens = static_cast<int>(sizes_.choices());
      CudaStream::of(frame).launch(round_, &rounding);
    }
    groups.experts = (is_sorted() ? group_experts_ : experts_).in(frame);
    groups.sizes = group_sizes_.in(frame);
    groups.expert_rows = static_cast<int>(round_up(arguments.ending.columns, kTileRows));
    groups.sharing = std::max(groups.sharing, 1);
    arguments.groups = groups;
    CudaStream& stream = CudaStream::of(frame);
    if (planned.slabs.empty()) {
      arguments.groups.end_expert = static_cast<int>(sizes_.count);
      stream.launch(planned.direct->launch, &arguments);
    }
    for (const auto& slab : planned.slabs) {
      slab->load(stream, slab_scratch, arguments.stack, used(frame));
      arguments.groups.first_expert = arguments.groups.end_expert;
      arguments.groups.end_expert += planned.slab_experts;
      stream.launch(planned.direct->launch, &arguments);
    }
  }

  void combine(const Frame& frame, const Launch& launch, CombineArguments arguments) const {
    arguments.rows = is_sorted() ? places_.in(frame) : nullptr;
    arguments.output = frame.output<float>();
    CudaStream::of(frame).launch(launch, &arguments);
  }

 private:
  bool is_sorted() const { return group_ > 1; }

  std::optional<DirectProduct> plan_blocks(const Product& product) const {
    const PackedMatrix& matrix = product.stack.matrices[0];
    const PackedMatrix& other = product.stack.matrices[product.weights.size() - 1];
    const bool is_uniform = matrix.format.code == other.format.code &&
                            matrix.tile_words == other.tile_words && matrix.offset == other.offset &&
                            std::ranges::equal(matrix.levels, other.levels) &&
                            matrix.grid.first_sub_scale_bit == other.grid.first_sub_scale_bit;
    ProductArguments arguments = {};
    arguments.stack = product.stack;
    arguments.block_tiles = divisor_of(ceil_div(product.stack.tile_count, kBlockTiles));
    arguments.rings[0] = {2, kActivationWords + kBlockTiles * matrix.tile_words};
    const size_t shared_bytes = 2 * sizeof(uint32_t) * arguments.rings[0].stage_words;
    if (!is_uniform || matrix.planes > 1 || matrix.format.has(TileFormat::kSigns) ||
        shared_bytes > gpu_.shared_bytes() || gpu_.find("multiply_expert_blocks") == nullptr)
      return std::nullopt;
    Launch launch = overlapping_launch(gpu_, "multiply_expert_blocks",
                                       rows_ / group_ * arguments.block_tiles.value, kBlockThreads);
    launch.shared_bytes = shared_bytes;
    allow_shared_bytes(launch, gpu_.shared_bytes());
    return DirectProduct{arguments, launch};
  }

  const Gpu& gpu_;
  ChoiceSizes sizes_;
  bool is_exact_;
  int group_;
  int64_t rows_;
  Scratch<int> experts_;
  Scratch<int> places_;
  Scratch<int> group_experts_;
  Scratch<int> group_sizes_;
  Scratch<int> used_;
  Scratch<float> factors_;
  Scratch<uint16_t> halves_;
  Launch sort_ = overlapping_launch(gpu_, "sort_choices_by_expert", 1, kMostExperts);
  Launch round_ = overlapping(launch_for(gpu_, "round_choices_f16", (sizes_.choices() * kWarpSize)));
};

// One for all of a layer's plans.
std::shared_ptr<const ExpertHistory> history_of(const Target& target, const Binding& binding,
                                                const Experts& op) {
  return binding.pack<ExpertHistory>(Experts::kFirstMatrix, "history on " + target.gpu.name(), [&] {
    return std::make_shared<ExpertHistory>(target.gpu, static_cast<int>(op.routing.count));
  });
}

class Mixture {
 public:
  Mixture(const Target& target, const Binding& binding, const Experts& op, const ChoiceSizes& sizes,
          int group, std::span<const HostPanels> host)
      : op_(op),
        tokens_(sizes.tokens),
        width_(binding.output().shape[1]),
        hidden_width_(binding.input(Experts::kFirstMatrix).shape[0]),
        history_(host.empty() ? nullptr : history_of(target, binding, op)),
        products_(target.gpu, sizes, group, scratch_),
        up_(plan(target, binding, host, false)),
        down_(plan(target, binding, host, true)),
        route_(overlapping(launch_for(target.gpu, "route_tokens", (tokens_ * kWarpSize)))),
        combine_(overlapping(launch_for(target.gpu, "combine_experts", (tokens_ * width_)))),
        weights_(scratch_.reserve<float>(sizes.choices())),
        hidden_(scratch_.reserve<float>(products_.rows() * hidden_width_)),
        results_(scratch_.reserve<float>(products_.rows() * width_)),
        slab_(scratch_.reserve(
            host.empty() ? 0 : std::max(up_.slabs[0]->scratch_bytes(), down_.slabs[0]->scratch_bytes()))) {}

  std::vector<std::shared_ptr<const Transfer>> transfers() const {
    std::vector<std::shared_ptr<const Transfer>> transfers(up_.slabs.begin(), up_.slabs.end());
    transfers.insert(transfers.end(), down_.slabs.begin(), down_.slabs.end());
    return transfers;
  }

  bool fits() const { return up_.direct && down_.direct && products_.fits(); }
  size_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    route(frame);
    if (history_)
      history_->update(CudaStream::of(frame), products_.experts(frame),
                       static_cast<int>(tokens_ * op_.routing.used), products_.used(frame));
    products_.sort(frame);
    products_.multiply(frame, up_, up_.product.input_in(frame), terms(frame, false), hidden_.in(frame),
                       slab_.in(frame));
    InputRows hidden = down_.product.input;
    hidden.x = hidden_.in(frame);
    products_.multiply(frame, down_, hidden, terms(frame, true), results_.in(frame), slab_.in(frame));
    products_.combine(
        frame, combine_,
        {results_.in(frame), weights_.in(frame), nullptr, frame.input<float>(Experts::kResidual), nullptr,
         static_cast<uint32_t>(tokens_ * width_), divisor_of(width_), static_cast<int>(op_.routing.used)});
  }

 private:
  ChosenProducts::Planned plan(const Target& target, const Binding& binding, std::span<const HostPanels> host,
                               bool is_down) const {
    const Product product = describe(target, binding, host, is_down);
    return host.empty() ? products_.plan(product) : products_.plan_streamed(product, history_);
  }

  Product describe(const Target& target, const Binding& binding, std::span<const HostPanels> host,
                   bool is_down) const {
    Product product(DType::kFloat32, products_.rows(), is_down ? hidden_width_ : width_,
                    is_down ? width_ : hidden_width_);
    for (size_t role = is_down ? op_.down_role() : 0; role < op_.down_role() + (is_down ? 1 : 0); ++role) {
      const auto rows_of = [&](int64_t expert) { return binding.input(op_.input_of(role, expert)).constant; };
      const size_t input = op_.input_of(role);
      host.empty()
          ? product.add(pack_stack(target, binding, input, {op_.routing.count, op_.encodings[role], rows_of}),
                        1)
          : product.add(stream_weight(target, binding, input, host[role]), 1);
    }
    if (is_down) return product;
    product.norm = Experts::kNorm;
    product.input.epsilon = op_.epsilon;
    product.stack.is_gated = op_.is_gated();
    product.ending.activation = arguments_of(op_.activation);
    product.ending.is_squared = op_.is_squared;
    return product;
  }

  ExpertGroups terms(const Frame& frame, bool is_down) const {
    ExpertGroups groups = {};
    const float* scales = frame.input<float>(Experts::kScales);
    for (size_t matrix = 0; matrix < (is_down ? 1 : op_.down_role()); ++matrix) {
      const size_t role = is_down ? op_.down_role() : matrix;
      groups.scales[matrix] = scales != nullptr ? scales + role * op_.routing.count : nullptr;
      groups.biases[matrix] = frame.input<float>(Experts::kFirstBias + role);
    }
    groups.limit = is_down ? 0 : op_.limit;
    groups.sharing = is_down ? 0 : static_cast<int>(op_.routing.used);
    return groups;
  }

  void route(const Frame& frame) const {
    const Routing& routing = op_.routing;
    const RouteArguments arguments = {frame.input<float>(Experts::kLogits),
                                      frame.input<float>(Experts::kBias),
                                      products_.experts(frame),
                                      weights_.in(frame),
                                      static_cast<int>(tokens_),
                                      static_cast<int>(routing.count),
                                      static_cast<int>(routing.used),
                                      static_cast<int>(routing.groups),
                                      static_cast<int>(routing.used_groups),
                                      routing.scale,
                                      routing.is_sigmoid,
                                      routing.normalizes};
    CudaStream::of(frame).launch(route_, &arguments);
  }

  Experts op_;
  int64_t tokens_;
  int64_t width_;
  int64_t hidden_width_;
  std::shared_ptr<const ExpertHistory> history_;
  ScratchLayout scratch_;
  ChosenProducts products_;
  ChosenProducts::Planned up_;
  ChosenProducts::Planned down_;
  Launch route_;
  Launch combine_;
  Scratch<float> weights_;
  Scratch<float> hidden_;
  Scratch<float> results_;
  Scratch<std::byte> slab_;
};

// Empty if it does not fit.
Kernel multiply_groups(const Target& target, const Binding& binding, const GroupedLinear& op,
                       const ChoiceSizes& sizes, int group) {
  using Op = GroupedLinear;
  const int64_t columns = binding.output().shape[2];
  ScratchLayout scratch;
  const ChosenProducts products(target.gpu, sizes, group, scratch);
  Product product(DType::kFloat32, products.rows(), binding.input(Op::kX).shape[1], columns);
  const auto rows_of = [&](int64_t index) { return op.rows_of(index); };
  product.add(pack_stack(target, binding, Op::kWeights, {op.count, op.stored.encoding, rows_of}),
              op.stored.scale);
  const ChosenProducts::Planned planned = products.plan(product);
  if (!planned.direct || !products.fits()) return {};

  const Scratch<float> results = scratch.reserve<float>(products.rows() * columns);
  const Launch read = launch_for(target.gpu, "read_choices", sizes.choices());
  const Launch copy = overlapping(launch_for(target.gpu, "combine_experts", binding.output().size()));
  const auto run = [=, is_wide = binding.input(Op::kGroups).dtype == DType::kInt64,
                    node = describe(binding.node())](const Frame& frame) {
    const ReadChoicesArguments arguments = {frame.input(Op::kGroups),
                                            products.experts(frame),
                                            static_cast<int>(sizes.choices()),
                                            static_cast<int>(sizes.count),
                                            is_wide,
                                            CudaStream::of(frame).reporter(node)};
    CudaStream::of(frame).launch(read, &arguments);
    products.sort(frame);
    ExpertGroups groups = {};
    groups.biases[0] = frame.input<float>(Op::kBias);
    groups.sharing = static_cast<int>(sizes.used);
    products.multiply(frame, planned, product.input_in(frame), groups, results.in(frame));
    products.combine(frame, copy,
                     {results.in(frame), nullptr, nullptr, nullptr, nullptr,
                      static_cast<uint32_t>(sizes.choices() * columns), divisor_of(columns), 1});
  };
  return {"grouped_linear", run, scratch.bytes(), inputs_at(Op::kWeights)};
}

}  // namespace

Footprint footprint_of_experts(const Target& target, const Node& node, int64_t rows) {
  const Experts op = Experts::read(node.attributes);
  const int64_t count = op.routing.count;
  const int64_t width = node.input(Experts::kX)->dim(1).value();
  const int64_t hidden = node.input(Experts::kFirstMatrix)->constant.shape()[0];
  Footprint footprint = {};
  for (size_t role = 0; role < op.encodings.size(); ++role) {
    const bool is_down = role == op.down_role();
    const int64_t columns = round_up(is_down ? width : hidden, kTileRows);
    const int64_t depth = is_down ? hidden : width;
    footprint.weights += packed_bytes(target, op.encodings[role], count * columns, depth);
    const int64_t weights = (is_down || !op.is_gated() ? 1 : 2) * columns * round_up(depth, kTileDepth);
    if (may_round(target))
      footprint.streaming =
          std::max<uint64_t>(footprint.streaming, 2 * weights * experts_in_slab(count, weights));
  }
  const ChoiceSizes sizes = {rows, op.routing.used, count, std::max(width, hidden)};
  footprint.scratch = padded_rows(sizes, std::max(groups_to_try(target, sizes, true)[0], 1)) *
                      (4 * (width + hidden) + 2 * round_up(sizes.deepest, kTileDepth));
  return footprint;
}

Kernel bind_experts(const Target& target, const Binding& binding) {
  return stream_experts(target, binding, {});
}

Kernel stream_experts(const Target& target, const Binding& binding, std::span<const HostPanels> host) {
  const auto is_packable = [](const Operand& matrix) { return matrix.constant && matrix.size() > 0; };
  if (!std::ranges::all_of(binding.inputs().subspan(Experts::kFirstMatrix), is_packable)) return {};
  const Experts op = Experts::read(binding.attributes());
  const Shape& shape = binding.output().shape;
  const int64_t hidden_width = binding.input(Experts::kFirstMatrix).shape[0];
  const ChoiceSizes sizes = {shape[0], op.routing.used, op.routing.count, std::max(shape[1], hidden_width)};
  for (const int group :
       groups_to_try(target, sizes, shape[1] % kVectorWidth == 0 && hidden_width % kVectorWidth == 0)) {
    if (group == kExactGroup && !host.empty()) break;
    const Mixture mixture(target, binding, op, sizes, group, host);
    if (!mixture.fits()) continue;
    return {.name = group == kExactGroup ? "experts_f32"
                    : host.empty()       ? "experts"
                                         : "experts_streamed",
            .run = mixture,
            .scratch_bytes = mixture.scratch_bytes(),
            .captured = inputs_from(Experts::kFirstMatrix),
            .transfers = mixture.transfers()};
  }
  return {};
}

Kernel bind_grouped_linear(const Target& target, const Binding& binding) {
  const Operand& weights = binding.input(GroupedLinear::kWeights);
  const auto op = weights.is_weight ? GroupedLinear::of(binding.node(), weights.constant) : std::nullopt;
  if (!op || op->count > kMostExperts || binding.output().dtype != DType::kFloat32) return {};
  const Shape& shape = binding.output().shape;
  const int64_t depth = binding.input(GroupedLinear::kX).shape[1];
  const ChoiceSizes sizes = {shape[0], shape[1], op->count, std::max(depth, shape[2])};
  for (const int group : groups_to_try(target, sizes, depth % kVectorWidth == 0)) {
    if (Kernel kernel = multiply_groups(target, binding, *op, sizes, group)) return kernel;
  }
  return {};
}

}  // namespace doppio::cuda
