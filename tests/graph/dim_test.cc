#include "test_graph.h"

namespace doppio::testing {
namespace {

TEST(Dim, SymbolsCancelInAQuotient) {
  const Dim batch = Dim::unknown();
  const Dim sequence = Dim::unknown();
  EXPECT_TRUE((batch * sequence * 768 / (sequence * batch * 64)).is(12));
  EXPECT_EQ(batch * sequence / batch, sequence);
  EXPECT_NE(batch * 3 / 2, batch);
}

TEST(Dim, OnlyNumbersCertainlyDiffer) {
  const Dim symbol = Dim::unknown();
  EXPECT_FALSE(differ(symbol, 3));
  EXPECT_TRUE(broadcast(symbol, Dim(3)).is(3));
  EXPECT_NE(broadcast(symbol, Dim::unknown()), symbol);
  message_of(Fault::kInvalidArgument, [] { broadcast(Dim(2), Dim(3)); });
  message_of(Fault::kInvalidArgument, [] { return Dim(INT64_MAX) + 1; });
}

}  // namespace
}  // namespace doppio::testing
