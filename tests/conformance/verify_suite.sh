#!/bin/sh
# Usage: verify_suite.sh DOPPIO KNOWN_FAILURES DIR...
# Runs every test-data folder in each DIR. Fails unless exactly the known failures fail, so that their list
# can only shrink. A name that starts with "?" passes or fails by chance. Exits with 77 if a DIR is absent.
set -eu

doppio=$1
known=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for suite; do
  if [ ! -d "$suite" ]; then
    echo "skipped: there is no test data in $suite"
    exit 77
  fi
  ${DOPPIO_EMULATOR:-} "$doppio" verify "$suite"/*/ >"$work/suite" || [ $? -eq 1 ]
  tail -n 1 "$work/suite" | grep -E '^[1-9][0-9]* passed, '
  cat "$work/suite" >>"$work/results"
done

sed -n 's/^?//p' "$known" >"$work/by_chance"
sed -n 's/^FAIL  \([^:]*\):.*/\1/p' "$work/results" | grep -vxFf "$work/by_chance" | sort >"$work/failed"
grep -E '^[^#?]' "$known" | sort >"$work/expected"

status=0
for name in $(comm -23 "$work/failed" "$work/expected"); do
  grep -F "FAIL  $name:" "$work/results"
  status=1
done
for name in $(comm -13 "$work/failed" "$work/expected"); do
  echo "$name does not fail: remove it from $known"
  status=1
done
exit $status
