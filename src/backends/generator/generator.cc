// Lays a group's work out over threads, and builds the kernel around its steps' code.
#include "backends/generator/generator.h"

#include <bit>
#include <numeric>

#include "backends/generator/grouping.h"

namespace doppio::generator {
namespace {

constexpr int kUsualThreads = 128;

// Lanes that meet in the block's memory are combined one by one.
constexpr int kMostParts = 32;

// With fewer terms for each lane than this, splitting a row costs more than it gains.
constexpr int64_t kLeastSplitTerms = 8;
constexpr int64_t kMostSplits = 128;

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

class Writer {
 public:
  Writer(std::span<const StepOutline> steps, const Group& group, const Machine& machine)
      : steps_(steps), group_(group), machine_(machine), root_(steps[group.members.front()]) {
    for (const size_t member : group.members) members_[steps[member].output_buffer] = &steps[member];
    for (const size_t member : group.members) {
      const auto extent = find_recipe(steps[member])->extent;
      const bool loops = extent != nullptr && find_recipe(steps[member])->role != Role::kRows;
      fusion_.terms +=
          static_cast<double>(steps[member].output.size() * (loops ? extent(steps[member]).length : 1));
      for (size_t position = 0; position < steps[member].inputs.size(); ++position) {
        const BufferId buffer = steps[member].input_buffers[position];
        if (!is_read(steps[member], position) || members_.contains(buffer)) continue;
        if (tensors_.try_emplace(buffer, tensors_.size()).second)
          fusion_.step.inputs.push_back({member, position});
      }
    }
    fusion_.step.step = group.members.front();
    fusion_.step.kernel = {.name = "generated", .is_fusible = true};
  }

  Fusion write() && {
    const Layout layout = group_.shared.empty() ? plain_layout(root_.output.size()) : shared_layout();
    if (layout.splits == 1) {
      write_whole(layout);
    } else {
      write_partial(layout);
      write_whole({.rows = layout.rows, .threads = kUsualThreads}, layout.splits);
      fusion_.step.kernel.scratch_bytes = layout.splits * layout.rows * sizeof(float);
    }
    return std::move(fusion_);
  }

 private:
  size_t output_tensor() const { return tensors_.size(); }
  size_t scratch_tensor() const { return tensors_.size() + 1; }

  // Enough neighbours to fill 16 bytes of the narrowest large tensor.
  int width_for(int64_t count) const {
    constexpr int64_t kWidestLoad = 16;
    constexpr int64_t kMostWidth = 8;
    size_t narrowest = element_size(root_.output.dtype);
    for (const auto& [step, position] : fusion_.step.inputs) {
      const Operand& input = steps_[step].inputs[position];
      if (input.size() >= root_.output.size()) narrowest = std::min(narrowest, element_size(input.dtype));
    }
    return static_cast<int>(
        std::gcd(count, std::min(kMostWidth, kWidestLoad / static_cast<int64_t>(narrowest))));
  }

  // The one Transpose of the whole result that moves its input's innermost axis far, if there is just one.
  std::optional<Layout> turned_layout(Layout layout) const {
    constexpr int64_t kLeastSide = 16;
    constexpr int64_t kSectorBytes = 32;
    std::optional<Layout> turned;
    for (const size_t member : group_.members) {
      const StepOutline& step = steps_[member];
      if (!step.node->is("Transpose") || step.output.size() != layout.rows ||
          !step.node->attributes.has("perm"))
        continue;
      const Integers order = step.node->attributes.integers("perm");
      const auto axis = std::ranges::find(order, step.output.rank() - 1) - order.begin();
      if (axis == std::ssize(order)) continue;
      const int64_t across = step.output.shape[axis];
      const int64_t along = strides_of(step.output.shape)[axis];
      if (std::min(across, along) < kLeastSide) continue;
      if (turned) return std::nullopt;
      turned = layout;
      turned->row_width = static_cast<int>(std::gcd(along, layout.row_width));
      const int64_t bytes = turned->row_width * static_cast<int64_t>(element_size(root_.output.dtype));
      turned->turn = {across, along / turned->row_width,
                      static_cast<int>(std::clamp<int64_t>(2 * kSectorBytes / bytes, 1, kLeastSide / 2))};
    }
    return turned && turned->teams() <= INT32_MAX - kUsualThreads ? turned : std::nullopt;
  }

  Layout plain_layout(int64_t count) const {
    int width = width_for(count);
    // A small tensor is done sooner by more threads.
    while (width > 2 && count / width < machine_.busy_threads / 16) width /= 2;
    const Layout layout = {
        .rows = count, .row_width = width, .threads = std::min(kUsualThreads, machine_.most_threads)};
    return turned_layout(layout).value_or(layout);
  }

  Layout shared_layout() const {
    Layout layout = {
        .rows = group_.rows, .columns = group_.extent.length, .lanes_adjacent = group_.extent.stride == 1};
    if (layout.lanes_adjacent) {
      constexpr int64_t kStretchesInRegisters = 4;
      layout.column_width = width_for(layout.columns);
      const int64_t stretches = layout.columns / layout.column_width;
      const int64_t wanted = std::max(ceil_div(stretches, kStretchesInRegisters),
                                      std::min(stretches, machine_.busy_threads / layout.rows));
      layout.lanes =
          power_of_two_for(wanted, std::min(machine_.most_threads, kMostParts * machine_.warp_size));
      layout.threads = std::max(layout.lanes, std::min(kUsualThreads, machine_.most_threads));
    } else {
      constexpr int kMostTeams = 32;
      layout.row_width = width_for(group_.extent.stride);
      const int teams = power_of_two_for(layout.rows / layout.row_width, kMostTeams);
      layout.lanes =
          power_of_two_for(layout.columns / kLeastSplitTerms,
                           std::min({kMostParts, 2 * kUsualThreads / teams, machine_.most_threads / teams}));
      layout.threads = teams * layout.lanes;
    }

    const StepOutline& first = steps_[group_.shared.front()];
    if (group_.shared.size() == 1 && root_.output.size() == layout.rows &&
        first.node->op().starts_with("Reduce") && is_floating(first.output.dtype)) {
      const int64_t busy = layout.rows / layout.row_width * layout.lanes;
      const int64_t terms = layout.columns / layout.column_width / layout.lanes;
      layout.splits = std::clamp<int64_t>(std::min(machine_.busy_threads / busy, terms / kLeastSplitTerms), 1,
                                          kMostSplits);
    }
    return layout;
  }

  // Threads must reach a shared loop together, so those come first, outside any other.
  void share_loops(Emitter& emitter, const Places& rows) const {
    for (auto member = group_.shared.rbegin(); member != group_.shared.rend(); ++member) {
      const StepOutline& step = steps_[*member];
      if (const auto prepare = find_recipe(step)->prepare) {
        prepare(emitter, step, rows);
      } else {
        emitter.output(step, rows);
      }
    }
  }

  static Places guarded(Places places, const Guard& guard) {
    for (Place& place : places) place.guard = both(place.guard, guard);
    return places;
  }

  void write_partial(const Layout& layout) {
    Emitter emitter(machine_, layout, members_, tensors_);
    const Places rows = emitter.begin();
    share_loops(emitter, rows);
    emitter.store(scratch_tensor(), DType::kFloat32,
                  guarded(emitter.partial_places(rows), emitter.is_first_lane()), emitter.reduced());
    finish(emitter, layout);
  }

  void write_whole(const Layout& layout, int64_t splits = 1) {
    Emitter emitter(machine_, layout, members_, tensors_);
    const Places rows = emitter.begin();
    if (splits > 1) {
      emitter.gather_partials(scratch_tensor(), splits);
    } else {
      share_loops(emitter, rows);
    }

    const DType dtype = root_.output.dtype;
    const bool stores_rows = root_.output.size() == layout.rows;
    if (stores_rows) {
      emitter.store(output_tensor(), dtype,
                    guarded(rows, layout.lanes > 1 ? emitter.is_first_lane() : Guard()),
                    emitter.output(root_, rows));
    } else {
      emitter.for_columns([&](const std::vector<Index>& columns, const Guard& guard) {
        Places places;
        for (const Index& column : columns)
          places.push_back({rows.front().index * layout.columns + column, guard});
        emitter.store(output_tensor(), dtype, guarded(places, emitter.is_active()),
                      emitter.output(root_, places));
      });
    }
    for (size_t tensor = 0; tensor < tensors_.size() && (group_.shared.empty() || !stores_rows); ++tensor) {
      if (emitter.is_read_in_place(tensor)) fusion_.step.kernel.overwritable |= inputs_at(tensor);
    }
    finish(emitter, layout);
  }

  void finish(Emitter& emitter, const Layout& layout) {
    emitter.flush();
    const int64_t teams = layout.threads / layout.lanes;
    fusion_.programs.push_back({emitter.source.body(), scratch_tensor() + 1, emitter.source.arguments(),
                                ceil_div(layout.teams(), teams) * layout.splits, layout.threads});
    if (fusion_.names.empty()) fusion_.names = emitter.names();
  }

  std::span<const StepOutline> steps_;
  const Group& group_;
  const Machine& machine_;
  const StepOutline& root_;
  std::map<BufferId, const StepOutline*> members_;
  std::map<BufferId, size_t> tensors_;
  Fusion fusion_;
};

}  // namespace

void Report::raise() const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel only handed it back.
  const auto* name = reinterpret_cast<const char*>(static_cast<uintptr_t>(node));
  if (error == DataError::kDivisionByZero) reject("{}: integer division by zero", name);
  if (error == DataError::kBadLength)
    reject("{}: a sequence has length {}, but there are {} steps", name, index, extent);
  if (error != DataError::kNone)
    reject("{}: index {} is out of range for an axis of {}", name, index, extent);
}

std::vector<Fusion> fuse(std::span<const StepOutline> steps, const Machine& machine, int64_t least_alone) {
  std::vector<Fusion> fusions;
  std::vector<bool> is_stored(steps.size());
  for (const Group& group : find_groups(steps)) {
    const StepOutline& root = steps[group.members.front()];
    is_stored[group.members.front()] = true;
    const bool is_small = std::max(root.output.size(), root.inputs[0].size()) < least_alone;
    if (group.members.size() > 1 || !root.has_kernel || !is_small)
      fusions.push_back(Writer(steps, group, machine).write());
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].node != nullptr && !is_stored[index]) fusions.push_back({{index}, {}, {}});
  }
  return fusions;
}

}  // namespace doppio::generator
