#include "nn/linear.h"

#include <numeric>

#include "graph/operators/language.h"

namespace doppio::nn {
namespace {

// The block operators take a list of rows. This gives their result the leading axes of `like` again.
Term with_axes_of(const Term& rows, const Term& like, int axes) {
  if (axes == 1) return rows;
  const Term leading = like.op("Shape", {}, {{"end", axes}});
  return rows.op("Reshape", {leading.concat(rows.dimension(1), 0)}, {{"allowzero", 1}});
}

Term named_constant(const Term& beside, const Tensor& tensor, std::string name) {
  const Term constant = beside.constant(tensor);
  constant->name = std::move(name);
  return constant;
}

// One module's matrix, bias and update, of which each product takes some rows.
class Product {
 public:
  Product(const Scope& module, const Scope& owner, const Term& x, const Shape& shape)
      : module_(module),
        x_(x),
        features_(shape[0]),
        blocks_(owner.weights().blocks(owner.path(), shape)),
        floats_(blocks_ ? x.with(nullptr) : owner.stored("weight", shape, Start::for_product(shape[1]))),
        bias_(module.bias(shape[0], Start::for_product(shape[1]))) {
    const Update* update = module.weights().update_of(module.path());
    if (update == nullptr) return;
    narrow_ = transposed_linear(x, named_constant(x, update->down, down_name(module.path()))) * update->scale;
    up_ = named_constant(x, update->up, up_name(module.path()));
  }

  // An update is not merged into the weight, which would have to be rounded again.
  Term rows(int64_t begin, int64_t end) const {
    Value* bias = bias_ != nullptr ? view(bias_, begin, end) : nullptr;
    const Term base = blocks_ ? multiply_blocks(begin, end, bias)
                              : project(x_, x_.with(view(floats_, begin, end)).widened(), bias);
    if (up_ == nullptr) return base;
    Value* up = end - begin == features_ ? up_ : x_.with(up_).slice(0, begin, end);
    return base + transposed_linear(x_.with(narrow_), up);
  }

 private:
  static Term transposed_linear(const Term& x, Value* weight) {
    return x.op("doppio.Linear", {weight}, {{"transposed", 1}});
  }

  Value* view(Value* whole, int64_t begin, int64_t end) const {
    if (end - begin == features_) return whole;
    return whole->constant ? x_.constant(whole->constant.rows(begin, end))
                           : x_.with(whole).slice(0, begin, end);
  }

  Term multiply_blocks(int64_t begin, int64_t end, Value* bias) const {
    const Tensor& all = blocks_->bytes;
    const Term bytes =
        named_constant(x_, end - begin == features_ ? all : all.rows(begin, end), module_.path());
    Term rows = x_->rank() == 2 ? x_ : x_.reshape({-1, blocks_->shape[1]});
    if (blocks_->columns) rows = rows.gather(rows.constant(blocks_->columns), 1);
    const BlockLinear bare{{blocks_->encoding}, {blocks_->scale}};
    const Term product = rows.op("doppio.BlockLinear", {nullptr, nullptr, nullptr, bytes}, bare.write());
    return with_axes_of(bias != nullptr ? product + bias : product, x_, x_->rank() - 1);
  }

  const Scope& module_;
  Term x_;
  int64_t features_;
  std::optional<EncodedTensor> blocks_;
  Value* floats_;
  Value* bias_;
  Value* narrow_ = nullptr;  // x down^T scale
  Value* up_ = nullptr;
};

Term look_up_rows(const Scope& module, const Term& ids, const Shape& table, float scale, bool is_only_table) {
  const std::optional<EncodedTensor> blocks = module.weights().blocks(module.path(), table);
  if (!blocks)
    return module.stored("weight", table, {.spread = 1, .is_normal = true}).gather(ids, 0).widened() * scale;

  if (blocks->columns) fail(Fault::kUnsupported, "{} must have its columns in order", module.path());
  module.enter();
  const Term list = (ids->rank() == 1 ? ids : ids.reshape({-1})).cast(DType::kInt32);
  const BlockRows attributes{blocks->encoding, blocks->scale * scale, is_only_table};
  return with_axes_of(ids.constant(blocks->bytes).op("doppio.BlockRows", {list}, attributes.write()), ids,
                      ids->rank());
}

}  // namespace

Term project(const Term& x, const Term& weight, Value* bias) {
  if (x->rank() == 2) return x.op("Gemm", {weight, bias}, {{"transB", 1}});
  const Term product = x.op("MatMul", {weight.transpose({1, 0})});
  return bias != nullptr ? product + bias : product;
}

Term linear(const Scope& module, const Term& x, int64_t features) {
  return tied_linear(module, module, x, features);
}

Term tied_linear(const Scope& module, const Scope& owner, const Term& x, int64_t features) {
  return Product(module, owner, x, {features, x->dim(-1).value()}).rows(0, features);
}

std::vector<Term> linears(const Scope& module, const Term& x, const Integers& features) {
  const int64_t total = std::accumulate(features.begin(), features.end(), int64_t{0});
  const Product product(module, module, x, {total, x->dim(-1).value()});
  std::vector<Term> results;
  int64_t begin = 0;
  for (const int64_t count : features) {
    results.push_back(product.rows(begin, begin + count));
    begin += count;
  }
  return results;
}

Term head_linears(const Scope& module, const Term& x, int64_t features) {
  const int64_t heads = x->dim(1).value();
  const int64_t inputs = x->dim(2).value();
  const EncodedTensor stack = module.weights().joined(module.path(), {heads, features, inputs});
  Attributes attributes = BlockRows{stack.encoding, stack.scale}.write();
  attributes.set({"count", heads});
  module.enter();
  const Term leading = x.op("Shape", {}, {{"end", 2}});
  const Term groups = x.positions(heads).cast(DType::kInt32).op("Expand", {leading}).reshape({-1, 1});
  return x.reshape({-1, inputs})
      .op("doppio.GroupedLinear", {x.constant(stack.bytes), groups}, attributes)
      .reshape({-1, heads, features});
}

Term embedding(const Scope& module, const Term& ids, const Shape& table, float scale) {
  return look_up_rows(module, ids, table, scale, false);
}

Term table_rows(const Scope& module, const Term& ids, const Shape& table, float scale) {
  return look_up_rows(module, ids, table, scale, true);
}

}  // namespace doppio::nn
