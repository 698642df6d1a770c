// The inputs and outputs of com.microsoft.GroupQueryAttention, which group_query.cc specifies.
#pragma once

#include <cstddef>

namespace doppio::group_query {

enum Input : size_t {
  kQuery,  // With the key and the value beside it, if those are omitted.
  kKey,
  kValue,
  kPastKey,  // [batch,shared heads,length,depth]
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosine,
  kSine,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kUnsupported,
};

enum Output : size_t { kResult, kPresentKey, kPresentValue };

}  // namespace doppio::group_query
