#!/usr/bin/env bash
# Each patch that the ebuild names applies without fuzz; under Portage, each is applied already.
set -euo pipefail

diff <(grep -o 'patches/.*\.patch' ebuild/sci-ml/doppio/doppio-9999.ebuild) <(printf '%s\n' patches/*)

for file in patches/*; do
  if [[ -z ${EBUILD_PHASE:-} ]]; then
    patch --dry-run --force --fuzz=0 -p1 <"$file"
  else
    # The ebuild has filled in the prefix since.
    sed "s|@GENTOO_PORTAGE_EPREFIX@|${EPREFIX:-}|g" "$file" | patch --dry-run --force --fuzz=0 -p1 --reverse
  fi
done
