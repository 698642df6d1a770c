#!/usr/bin/env bash
# Holds IUSE, the ebuild's CMake arguments, metadata.xml and the docs to cmake/Options.cmake.
set -euo pipefail
version=$1
soversion=$2
package=ebuild/sci-ml/doppio
ebuild=$package/doppio-$version.ebuild

# Prints the replacement for each line of cmake/Options.cmake that declares a switch.
switches() { sed -nE "s/^doppio_switch\((\w+) (\w+) (ON|OFF) .*/$1/p" cmake/Options.cmake; }

expect_same() {
  [[ -n $2 ]] && diff --label "$1" --label cmake/Options.cmake -u <(sort <<<"$2") <(sort <<<"$3")
}

cmp "$ebuild" $package/doppio-9999.ebuild
grep -q "^SLOT=\"0/$soversion\"" "$ebuild" || { echo "The subslot is not $soversion" && exit 1; }

expect_same IUSE "$(sed -n 's/^IUSE="\(.*\)"/\1/p' "$ebuild" | tr ' ' '\n')" \
  "$(switches '\3\1' | sed 's/^ON/+/; s/^OFF//')"

expect_same src_configure "$(grep -oE -- '-D\w+=\$\(usex \w+\)' "$ebuild")" \
  "$(switches "-D\\2=\$(usex \\1)")"

# Gentoo describes `test` itself.
expect_same metadata.xml "$(sed -n 's/.*<flag name="\(\w*\)".*/\1/p' $package/metadata.xml)" \
  "$(switches '\1' | grep -vx test)"

grep -qx 'sci-ml/doppio nccl' ebuild/profiles/package.use.mask || { echo "nccl is not masked" && exit 1; }

expect_same docs/packaging.md "$(sed -nE 's/^\| .(\w+). \| .(\w+). \| (ON|OFF) \|.*/\1 \2 \3/p' docs/packaging.md)" \
  "$(switches '\1 \2 \3')"
