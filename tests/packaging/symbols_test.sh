#!/usr/bin/env bash
# libdoppio.so exports what src/api/exported_symbols.txt lists, so the ABI changes only with that file.
set -euo pipefail
nm=$1
library=$2

diff -u --label listed --label exported <(sort src/api/exported_symbols.txt) \
  <("$nm" --dynamic --defined-only --format=posix "$library" | awk '$2 != "A" { sub(/@.*/, "", $1); print $1 }' | sort)
