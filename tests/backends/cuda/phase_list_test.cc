// Which phases of the persistent kernel may skip a wait. A wrong answer would be a rare race on a GPU.
#include "backends/cuda/phase_list.h"

#include <gtest/gtest.h>

namespace doppio::cuda {
namespace {

constexpr int kWidth = 64;

class Phases : public testing::Test {
 protected:
  float* tensor(int index) { return &arena_[size_t{kWidth} * index]; }

  Phase product(int input, int output) {
    Phase phase;
    phase.product.input = {tensor(input), nullptr, Type::kFloat32, 1, kWidth, kTileDepth, 0};
    phase.product.ending.output = tensor(output);
    phase.product.ending.columns = kWidth;
    phase.product.units = phase.product.stack.tile_count = kWidth / kTileRows;
    return phase;
  }

  // Its input is as wide as a product's results: two queries, a key and a value.
  Phase attention(int input, int output, int cache) {
    PagedArguments arguments = {};
    arguments.projections = tensor(input);
    arguments.output = tensor(output);
    arguments.cache = reinterpret_cast<uint8_t*>(tensor(cache));
    arguments.heads = arguments.group = 2;
    arguments.vectors = 4;
    arguments.depth = kWidth / arguments.vectors;
    Phase phase;
    phase.attention = arguments;
    phase.attention_blocks = 1;
    return phase;
  }

  PhaseList list_of(const Phase& first) {
    PhaseList list(mailboxes_.data(), 1000);
    EXPECT_TRUE(list.add(first));
    return list;
  }

  bool follows(const Phase& first, const Phase& second) {
    PhaseList list = list_of(first);
    return list.add(second) && list.phases().back().follows;
  }

 private:
  std::vector<float> arena_ = std::vector<float>(size_t{8} * kWidth);
  std::vector<std::byte> mailboxes_ = std::vector<std::byte>(PhaseList::kMailboxBytes);
};

TEST_F(Phases, OneThatFollowsReadsTheMailboxOfTheOneBefore) {
  PhaseList list = list_of(product(0, 1));
  ASSERT_TRUE(list.add(product(1, 0)) && list.add(attention(0, 2, 7)));
  const std::span<const Phase> phases = list.phases();
  EXPECT_FALSE(phases[0].follows);
  EXPECT_EQ(phases[1].product.input.x, phases[0].mailbox);
  EXPECT_EQ(phases[2].attention.projections, phases[1].mailbox);
  EXPECT_GE(phases[1].mailbox, phases[0].mailbox + kWidth);
  EXPECT_EQ(phases[2].mailbox, nullptr);
}

TEST_F(Phases, AProductWaitsUnlessAllItNeedsIsInTheMailbox) {
  EXPECT_TRUE(follows(product(0, 1), product(1, 2)));
  EXPECT_FALSE(follows(product(0, 1), product(0, 2)));
  EXPECT_FALSE(follows(product(0, 1), product(1, 1)));

  Phase with_residual = product(1, 2);
  with_residual.product.ending.residual = tensor(0);
  EXPECT_TRUE(follows(product(0, 1), with_residual));
  with_residual.product.ending.residual = tensor(1);
  EXPECT_FALSE(follows(product(0, 1), with_residual));

  Phase part = product(0, 1);
  part.product.units = 1;
  EXPECT_FALSE(follows(part, product(1, 2)));
}

TEST_F(Phases, AttentionWaitsBeforeItOverwritesWhatTheProductReads) {
  EXPECT_TRUE(follows(product(0, 1), attention(1, 2, 7)));
  EXPECT_FALSE(follows(product(0, 1), attention(1, 0, 7)));
  Phase normalizing = product(0, 1);
  normalizing.product.input.norm = tensor(2);
  EXPECT_FALSE(follows(normalizing, attention(1, 2, 7)));
}

TEST_F(Phases, WhatIsReadEarlyMustComeFromAnEarlierLaunch) {
  PhaseList list = list_of(attention(0, 1, 7));
  Phase normalizing = product(2, 3);
  normalizing.product.input.norm = tensor(1);
  EXPECT_FALSE(list.add(normalizing));
  EXPECT_FALSE(list.add(attention(2, 3, 7)));
  EXPECT_TRUE(list.add(attention(2, 3, 6)));
}

TEST_F(Phases, AListEndsBeforeItsMailboxesDo) {
  Phase split = attention(0, 1, 7);
  split.attention.heads = split.attention.vectors;
  split.attention_blocks = 10000;
  PhaseList list = list_of(split);
  while (list.phases().size() < 1000 && list.add(split))
    EXPECT_LE(list.mailbox_bytes(), PhaseList::kMailboxBytes);
  EXPECT_GT(list.mailbox_bytes(), PhaseList::kMailboxBytes * 3 / 4);
}

}  // namespace
}  // namespace doppio::cuda
