#include "backends/cpu/plain/walk.h"

#include <algorithm>
#include <cstring>

namespace doppio::cpu::plain {
namespace {

// Every axis that is kept has at least two elements, and their product fits in 64 bits.
constexpr size_t kMaxAxes = 64;

// `copy(target, source)` for each block. The steps are in bytes.
template <typename Copy>
void for_each_block(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
                    int64_t count, Copy copy) {
  for (int64_t index = 0; index < count; ++index)
    copy(target + index * target_step, source + index * source_step);
}

template <size_t kSize>
void copy_sized(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
                int64_t count) {
  if (source_step == 0 && target_step == int64_t{kSize}) {
    std::byte element[kSize];
    std::memcpy(element, source, kSize);
    for (int64_t index = 0; index < count; ++index) std::memcpy(target + index * kSize, element, kSize);
    return;
  }
  for_each_block(source, source_step, target, target_step, count,
                 [](std::byte* to, const std::byte* from) { std::memcpy(to, from, kSize); });
}

}  // namespace

Walk::Walk(const Shape& shape, const std::vector<Integers>& strides) {
  for (const int64_t size : shape) size_ = checked_multiply(size_, size);
  for (size_t index = 0; index < shape.size() && size_ > 0; ++index) {
    if (shape[index] == 1) continue;
    Axis axis{shape[index], {}};
    bool continues = !axes_.empty();
    for (size_t operand = 0; operand < strides.size(); ++operand) {
      axis.strides[operand] = strides[operand][index];
      continues = continues && axes_.back().strides[operand] == axis.strides[operand] * axis.size;
    }
    if (continues) {
      axis.size *= axes_.back().size;
      axes_.pop_back();
    }
    axes_.push_back(axis);
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1, 1}});
}

int64_t Walk::drop_rows() {
  if (axes_.size() == 1) return 1;
  const int64_t length = row_length();
  axes_.pop_back();
  size_ /= length;
  return length;
}

void Walk::prefer_longer_rows() {
  constexpr int64_t kMostCached = 1024;
  if (axes_.size() == 1) return;
  Axis& before = axes_[axes_.size() - 2];
  if (before.size > row_length() && before.size <= kMostCached) std::swap(before, axes_.back());
}

void Walk::visit(int64_t begin, int64_t end, Row row) const {
  if (begin >= end) return;
  int64_t position[kMaxAxes];
  Offsets offsets{};
  const auto move = [&](size_t axis, int64_t distance) {
    position[axis] += distance;
    for (size_t operand = 0; operand < kMaxOperands; ++operand)
      offsets[operand] += distance * axes_[axis].strides[operand];
  };
  const size_t last = axes_.size() - 1;
  int64_t rest = begin;
  for (size_t axis = last + 1; axis-- > 0;) {
    position[axis] = 0;
    if (rest == 0) continue;
    move(axis, rest % axes_[axis].size);
    rest /= axes_[axis].size;
  }

  for (int64_t element = begin;;) {
    const int64_t count = std::min(axes_[last].size - position[last], end - element);
    row(element, offsets, count);
    element += count;
    if (element == end) return;
    size_t axis = last;
    do {
      move(axis, -position[axis]);
      --axis;
    } while (position[axis] + 1 == axes_[axis].size);
    move(axis, 1);
  }
}

void copy_blocks(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
                 int64_t count, int64_t bytes) {
  if (count <= 0) return;
  if (source_step == bytes && target_step == bytes) {
    std::memcpy(target, source, count * bytes);
    return;
  }
  if (bytes == 1) return copy_sized<1>(source, source_step, target, target_step, count);
  if (bytes == 2) return copy_sized<2>(source, source_step, target, target_step, count);
  if (bytes == 4) return copy_sized<4>(source, source_step, target, target_step, count);
  if (bytes == 8) return copy_sized<8>(source, source_step, target, target_step, count);
  for_each_block(source, source_step, target, target_step, count,
                 [bytes](std::byte* to, const std::byte* from) { copy_bytes(to, from, bytes); });
}

void copy_row(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
              int64_t count, size_t element_size) {
  const auto bytes = static_cast<int64_t>(element_size);
  copy_blocks(source, source_step * bytes, target, target_step * bytes, count, bytes);
}

StridedCopy::StridedCopy(const Shape& shape, const Placement& source, const Placement& target,
                         size_t element_size)
    : walk_(shape, {source.strides, target.strides}),
      source_offset_(source.offset),
      target_offset_(target.offset),
      element_size_(static_cast<int64_t>(element_size)) {
  // Starting a row costs as much as copying several elements.
  constexpr int64_t kShortRow = 4;
  const bool is_dense = walk_.steps()[0] == 1 && walk_.steps()[1] == 1;
  if (is_dense && walk_.row_length() * element_size_ <= kShortBlockBytes) block_ = walk_.drop_rows();
  if (walk_.row_length() <= kShortRow) walk_.prefer_longer_rows();
}

void StridedCopy::operator()(const std::byte* source, std::byte* target, const Threads& threads) const {
  const int64_t bytes = element_size_;
  const Walk::Offsets& steps = walk_.steps();
  threads.for_ranges(walk_.size(), block_, [&](int64_t begin, int64_t end) {
    walk_.visit(begin, end, [&](int64_t /*element*/, const Walk::Offsets& offsets, int64_t count) {
      copy_blocks(source + (source_offset_ + offsets[0]) * bytes, steps[0] * bytes,
                  target + (target_offset_ + offsets[1]) * bytes, steps[1] * bytes, count, block_ * bytes);
    });
  });
}

Lanes::Lanes(const Shape& shape, int axis)
    : outer(element_count(shape, 0, axis)),
      length(shape[axis]),
      inner(element_count(shape, axis + 1, std::ssize(shape))) {}

}  // namespace doppio::cpu::plain
