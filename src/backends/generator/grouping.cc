// Steps are visited from the last to the first, so that a step's readers all have their groups when it
// chooses between joining them and being stored.
#include "backends/generator/grouping.h"

#include <set>

namespace doppio::generator {
namespace {

// Bounds on the size of a kernel's code.
constexpr size_t kMostMembers = 64;
constexpr int64_t kMostCopies = 8;

// Computing this many elements again costs less than a launch.
constexpr double kFreeEvaluations = 1 << 19;

// One block takes a whole row, so the longer they are the more there must be.
bool suits_blocks(int64_t rows, int64_t length) {
  constexpr int64_t kLongestLoneRow = 1 << 14;
  constexpr int64_t kLongRow = 1 << 17;
  constexpr int64_t kFewestLongRows = 32;
  constexpr int64_t kFewestLongerRows = 128;
  return length <= kLongestLoneRow || rows >= (length <= kLongRow ? kFewestLongRows : kFewestLongerRows);
}

// How a group reads a value.
struct Use {
  // Whether a thread only wants the elements at its own position, or its own row's.
  bool is_aligned = true;
  int64_t unaligned_copies = 0;  // Of its code.
  double aligned_evaluations = 0;
  double unaligned_evaluations = 0;

  int64_t copies() const { return unaligned_copies + (aligned_evaluations > 0 ? 1 : 0); }
  double evaluations() const { return aligned_evaluations + unaligned_evaluations; }
};

Extent group_extent_of(const StepOutline& step) {
  const Recipe& recipe = *find_recipe(step);
  return recipe.extent != nullptr ? recipe.extent(step) : Extent();
}

Role role_of(const StepOutline& step) {
  const Role role = find_recipe(step)->role;
  if (role == Role::kReduce && group_extent_of(step).length <= kLongestLoop) return Role::kLoop;
  return role == Role::kRows && !group_extent_of(step).is_row ? Role::kLoop : role;
}

// A cast that widens makes its readers read less.
bool is_free(const StepOutline& step) {
  return role_of(step) == Role::kMove ||
         (step.node->is("Cast") && step.output.byte_count() >= step.inputs[0].byte_count());
}

// Whether each of the input's elements is broadcast to one stretch of the output.
bool is_broadcast_along_rows(const Operand& input, const Operand& output) {
  const Integers strides = broadcast_strides(input.shape, output.shape);
  bool has_begun = false;
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (output.shape[axis] == 1) continue;
    if (has_begun && strides[axis] != 0) return false;
    has_begun = strides[axis] == 0;
  }
  return true;
}

class Grouper {
 public:
  explicit Grouper(std::span<const StepOutline> steps) : steps_(steps) {}

  std::vector<Group> run() {
    for (size_t index = steps_.size(); index-- > 0;) {
      const StepOutline& step = steps_[index];
      if (step.node == nullptr) {
        stored_.insert(step.input_buffers.begin(), step.input_buffers.end());
        continue;
      }
      const std::map<size_t, Use> uses = uses_[step.output_buffer];
      const auto admits = [&](const auto& entry) { return can_join(entry.first, step, entry.second); };
      if (!stored_.contains(step.output_buffer) && (uses.size() <= 1 || is_free(step)) &&
          std::ranges::all_of(uses, admits)) {
        for (const auto& [group, use] : uses) join(group, index, use);
      } else {
        groups_.push_back({});
        tensors_.emplace_back();
        join(groups_.size() - 1, index, {.aligned_evaluations = static_cast<double>(step.output.size())});
      }
    }
    return std::move(groups_);
  }

 private:
  static int64_t rows_of(const StepOutline& step) {
    return step.inputs[0].size() / group_extent_of(step).length;
  }

  bool can_share(const Group& group, const StepOutline& step) const {
    const int64_t stored = steps_[group.members.front()].output.size();
    const Extent extent = group_extent_of(step);
    const int64_t rows = rows_of(step);
    if (!group.shared.empty())
      return extent.is_row && group.extent.is_row && rows == group.rows &&
             extent.length == group.extent.length;
    if (role_of(step) == Role::kReduce && stored == rows) return true;
    const bool has_room = role_of(step) == Role::kRows || suits_blocks(rows, extent.length);
    return extent.is_row && stored == rows * extent.length && has_room;
  }

  bool can_join(size_t number, const StepOutline& step, const Use& use) const {
    const Group& group = groups_[number];
    const size_t spare_tensors = kMostTensors - 2 - tensors_[number].size();
    if (group.members.size() == kMostMembers || step.inputs.size() > spare_tensors ||
        use.copies() > kMostCopies)
      return false;

    const Role role = role_of(step);
    if (role == Role::kReduce || role == Role::kRows) return use.is_aligned && can_share(group, step);
    const double repeated = use.evaluations() - static_cast<double>(step.output.size());
    return is_free(step) ||
           repeated * static_cast<double>(group_extent_of(step).length) <= kFreeEvaluations ||
           (role == Role::kMap && repeated <= static_cast<double>(step.output.size()));
  }

  static bool keeps_alignment(const StepOutline& step, size_t position) {
    const Operand& input = step.inputs[position];
    switch (role_of(step)) {
      case Role::kMap:
        return input.size() == step.output.size() || is_broadcast_along_rows(input, step.output);
      case Role::kReduce:
      case Role::kRows:
        return position == 0 && group_extent_of(step).is_row;
      default:
        return false;
    }
  }

  void join(size_t number, size_t index, const Use& use) {
    Group& group = groups_[number];
    const StepOutline& step = steps_[index];
    const Role role = role_of(step);
    group.members.push_back(index);
    tensors_[number].erase(step.output_buffer);
    if (role == Role::kReduce || role == Role::kRows) {
      group.shared.push_back(index);
      group.rows = rows_of(step);
      group.extent = group_extent_of(step);
    }

    for (size_t position = 0; position < step.inputs.size(); ++position) {
      if (!is_read(step, position)) continue;
      const auto size = static_cast<double>(step.inputs[position].size());
      double evaluations =
          use.evaluations() * (role == Role::kLoop ? static_cast<double>(group_extent_of(step).length) : 1);
      if (role == Role::kReduce) evaluations = size;
      if (step.node->is("Concat")) evaluations *= size / static_cast<double>(step.output.size());

      tensors_[number].insert(step.input_buffers[position]);
      Use& read = uses_[step.input_buffers[position]][number];
      if (use.is_aligned && keeps_alignment(step, position)) {
        // What belongs to a row is computed once in each thread, not for each element.
        read.aligned_evaluations = size;
      } else {
        read.is_aligned = false;
        read.unaligned_copies += use.copies();
        read.unaligned_evaluations += evaluations;
      }
    }
  }

  std::span<const StepOutline> steps_;
  std::vector<Group> groups_;
  std::vector<std::set<BufferId>> tensors_;  // For each group, what it reads from memory so far.
  std::set<BufferId> stored_;
  std::map<BufferId, std::map<size_t, Use>> uses_;  // By group.
};

}  // namespace

bool is_read(const StepOutline& step, size_t position) {
  return step.input_buffers[position] != kNoBuffer && step.inputs[position].size() > 0 &&
         !is_spelled_out(step.inputs[position]);
}

std::vector<Group> find_groups(std::span<const StepOutline> steps) { return Grouper(steps).run(); }

}  // namespace doppio::generator
