// Generated kernels, on each back end that has them. An OpenCL driver for the CPU takes half a second for
// each kernel, so it gets fewer of the random ones.
#include <random>

#include "../agreement.h"
#include "graph/operators/term.h"

namespace doppio::agreement {
namespace {

using operators::Term;

constexpr DType kFloat = DType::kFloat32;
constexpr DType kHalf = DType::kFloat16;

class Generated : public AgreementTest {
 protected:
  Generated() : AgreementTest(DOPPIO_DEVICE) {}

  void expect_kernels(size_t count, const Inputs& inputs,
                      const std::function<Term(const std::vector<Term>&)>& formula) {
    expect_agreement(
        [&](Builder& builder, const Values& values) {
          std::vector<Term> terms;
          for (Value* value : values) terms.emplace_back(builder, value);
          return Values{formula(terms)};
        },
        inputs);
    EXPECT_EQ(kernels_.size(), count);
  }
};

TEST_F(Generated, ASpelledOutNormIsOneKernel) {
  for (const Shape& shape : {Shape{37, 768}, Shape{3, 2501}}) {
    expect_kernels(1, {random(kFloat, shape), random(kFloat, {shape[1]})}, [](const auto& in) {
      const Term centred = in[0] - in[0].reduce("ReduceMean", {1});
      return (centred / ((centred * centred).reduce("ReduceMean", {1}) + 1e-5).op("Sqrt") * in[1]).op("Gelu");
    });
  }
}

TEST_F(Generated, AFusedNormKeepsItsSumsInFloat) {
  expect_kernels(1, {floats({300, -300, 300, -300}, {1, 4}, kHalf), floats({1, 1, 1, 1}, {4}, kHalf)},
                 [](const auto& in) { return in[0].op("Neg").op("LayerNormalization", {in[1]}); });
}

TEST_F(Generated, ConstantsAreNotFoldedAsIfFloatsWereRealNumbers) {
  const Inputs inputs = {floats({0.25, 1.75, -3.5, 0, INFINITY, NAN}, {6})};
  expect_kernels(1, inputs, [](const auto& in) { return in[0] * 0.0; });
  expect_kernels(1, inputs, [](const auto& in) { return in[0].scalar(0) / in[0]; });
  expect_kernels(1, inputs, [](const auto& in) { return in[0] - in[0]; });
  expect_kernels(1, inputs, [](const auto& in) { return (in[0] + 0x1.8p23) - 0x1.8p23; });
  expect_kernels(1, inputs, [](const auto& in) { return in[0] * 0x1p127 * 0x1p-126; });
}

TEST_F(Generated, ARotaryEmbeddingIsOneKernel) {
  expect_kernels(
      1, {random(kHalf, {2, 5, 96}), random(kHalf, {5, 32}), random(kHalf, {5, 32})}, [](const auto& in) {
        const Term heads = in[0].reshape({2, 5, 3, 32}).transpose({0, 2, 1, 3});
        return heads * in[1] + heads.slice(3, 16, 32).op("Neg").concat(heads.slice(3, 0, 16), 3) * in[2];
      });
}

TEST_F(Generated, ThreadsGoAcrossALargeTransposeWhateverItsSides) {
  const Network network = [](Builder& builder, const Values& in) {
    return Values{builder.op("Add", {builder.transpose(in[0], {0, 3, 1, 2}), in[1]})};
  };
  for (const auto& [height, width, channels] :
       {std::array<int64_t, 3>{8, 16, 32}, {7, 7, 150}, {3, 6, 17}, {5, 8, 16}}) {
    expect_agreement(network, {random(DType::kFloat32, {3, height, width, channels}),
                               random(DType::kFloat32, {3, channels, height, width})});
  }
}

TEST_F(Generated, LongSumsAreSplitBetweenBlocks) {
  expect_kernels(1, {random(kFloat, {9000, 24}, 0, 1)},
                 [](const auto& in) { return (in[0] * in[0]).reduce("ReduceMean", {0}).op("Sqrt"); });
  expect_kernels(1, {random(kFloat, {1, 100'003})},
                 [](const auto& in) { return in[0].op("Abs").reduce("ReduceMax", {1}) * 2; });
}

TEST_F(Generated, AValueThatAProductReadsIsStored) {
  expect_kernels(3, {random(kFloat, {6, 6})}, [](const auto& in) {
    const Term shared = in[0].op("Tanh") * 0.5;
    return (shared.op("MatMul", {shared}) + shared).op("Softmax");
  });
}

TEST_F(Generated, PaddingWindowsAndScansJoinTheirNeighbors) {
  expect_kernels(1, {random(kFloat, {2, 5, 6, 8})}, [](const auto& in) {
    const Term padded = in[0].op("Pad", {in[0].integers({0, 1, 2, 0, 0, 2, 0, 0})}, {{"mode", "reflect"}});
    return padded
        .op("doppio.AveragePool", {}, {{"kernel_shape", Integers{3, 2}}, {"pads", Integers{1, 0, 1, 1}}})
        .op("Relu");
  });
  expect_kernels(1, {random(DType::kInt64, {3, 21}, -9, 9)}, [](const auto& in) {
    return in[0]
        .op("CumSum", {in[0].integer(1)}, {{"reverse", 1}, {"exclusive", 1}})
        .op("Mod", {in[0].integer(-4)})
        .op("ArgMax", {}, {{"axis", 1}});
  });
  expect_agreement(
      "doppio.Unfold", {random(kFloat, {2, 7, 5, 3})},
      {{"kernel_shape", Integers{3, 2}}, {"strides", Integers{2, 1}}, {"pads", Integers{1, 0, 2, 1}}});
  expect_agreement("Col2Im", {random(kFloat, {2, 12, 6}), integers({5, 4}), integers({3, 2})},
                   {{"strides", Integers{2, 1}}});
}

TEST_F(Generated, BadDataIsAnErrorThatNamesItsNode) {
  const Network network = [](Builder& builder, const Values& in) {
    return Values{Term(builder, in[0]).gather(in[1], 0).op("Exp")};
  };
  const Tensor table = random(kFloat, {5, 8});
  const auto session = load(network, {table, Tensor::from(Integers{0, 0})}, options_);
  try {
    session->run({table, Tensor::from(Integers{-5, 5})});
    ADD_FAILURE() << "there was no error";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "node \"tested\" (Gather): index 5 is out of range for an axis of 5");
  }
  const Tensor good = Tensor::from(Integers{-5, 4});
  expect_close(session->run({table, good})[0], reference(network, {table, good})[0], 1e-6);
}

// A chain of operators that keep their values near 1, and whose inputs are earlier results.
class RandomChain {
 public:
  RandomChain(unsigned seed, Term first, const Shape& shape) : engine_(seed), x_(first.reshape(shape)) {}

  Term build() {
    for (int64_t steps = 2 + below(7); steps > 0; --steps) {
      const int64_t axis = below(x_->rank());
      x_ = below(2) == 0 ? moved(axis) : computed(axis);
    }
    return x_;
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(engine_() % count); }

  Term moved(int64_t axis) {
    Shape shape = x_.shape();
    const int64_t size = shape[axis];
    switch (below(7)) {
      case 0: {
        Integers order(shape.size());
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[axis], order[below(x_->rank())]);
        return x_.transpose(order);
      }
      case 1:
        return x_.slice(axis, below(size), size, 1 + below(2));
      case 2:
        return x_.slice(axis, -1, INT64_MIN, -1);
      case 3:
        return x_.op("Neg").slice(axis, below(size), size).concat(x_, axis);
      case 4:
        return x_.op("Pad", {x_.integers({below(5), below(5)}), x_.scalar(0.5), x_.integers({axis})});
      case 5:
        return x_.gather(x_.integers({below(size), -1, 0, below(size)}), axis);
      default:
        std::swap(shape[axis], shape[below(x_->rank())]);
        return x_.reshape(shape);
    }
  }

  Term computed(int64_t axis) {
    switch (below(6)) {
      case 0:
        return x_.op("Tanh") + x_.slice(axis, 0, 1);
      case 1:
        return x_ - x_.reduce("ReduceMean", {axis}) * 0.5;
      case 2:
        return x_.op("Softmax", {}, {{"axis", axis}}) + x_;
      case 3:
        return x_.reduce("ReduceMax", {axis}).op("Abs") + 1;
      case 4:
        return x_.op("Greater", {x_.scalar(2)}).where(x_ * 0.25, x_ + 1);
      default:
        return (x_ + 3).op("RMSNormalization", {x_.scalar(1).reshape({1})}, {{"axis", axis}});
    }
  }

  std::mt19937 engine_;
  Term x_;
};

TEST_F(Generated, RandomChainsAgree) {
  constexpr int64_t kSizes[] = {1, 2, 3, 8, 17, 24, 40, 64};
  for (unsigned seed = 0; seed < (options_.device == "opencl" ? 8U : 200U); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 engine(seed);
    const Shape shape = {kSizes[engine() % 5], kSizes[engine() % 8], kSizes[engine() % 8]};
    const Network network = [&](Builder& builder, const Values& in) {
      return Values{RandomChain(seed, Term(builder, in[0]), shape).build()};
    };
    expect_agreement(network, {random(kFloat, shape)});
  }
}

}  // namespace
}  // namespace doppio::agreement
