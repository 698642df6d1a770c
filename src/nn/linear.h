// Products with a module's "weight" [outputs,inputs], and lookups of its rows.
#pragma once

#include "nn/scope.h"

namespace doppio::nn {

// x weight^T + bias, on the last axis. The bias may be null.
Term project(const Term& x, const Term& weight, Value* bias);

// The same with the module's own weights, and its adapter's update if it has one.
Term linear(const Scope& module, const Term& x, int64_t features);

// For a matrix that holds several products' rows: one result for each of `features`.
std::vector<Term> linears(const Scope& module, const Term& x, const Integers& features);

// For a matrix that is shared: `module` has the bias and the update, and `owner` the matrix.
Term tied_linear(const Scope& module, const Scope& owner, const Term& x, int64_t features);

// For x [tokens,heads,inputs], and a "weight" [heads,features,inputs] with a matrix for each head.
Term head_linears(const Scope& module, const Term& x, int64_t features);

// The rows that integers of any shape choose, times `scale`.
Term embedding(const Scope& module, const Term& ids, const Shape& table, float scale = 1);

// The same for a table that no product reads. Its rows may stay in their file until they are wanted.
Term table_rows(const Scope& module, const Term& ids, const Shape& table, float scale = 1);

}  // namespace doppio::nn
