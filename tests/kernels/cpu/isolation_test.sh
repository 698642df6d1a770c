#!/usr/bin/env bash
# The code of one instruction set shares no function with the rest of the library: the linker would keep one
# copy, and it might be the one that this CPU cannot run.
# Usage: isolation_test.sh NM NAMESPACE OBJECT...
set -euo pipefail
nm=$1
namespace=$2
shift 2

functions=$("$nm" --defined-only --demangle "$@" | sed -n 's/^[0-9a-f]* [TW] //p')
grep -q "doppio::kernels::$namespace::.*table()" <<<"$functions"

if grep -v -e "doppio::kernels::$namespace::" -e "hwy_$namespace::" -e '__clang_call_terminate' <<<"$functions"; then
  echo "these functions are not private to $namespace" >&2
  exit 1
fi
