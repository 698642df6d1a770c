#!/usr/bin/env bash
# Every folder of src/ is in docs/architecture.md's table, and its target uses only folders below it there.
set -euo pipefail

row_of() {
  local folder=src/$1
  [[ -d $folder && $1 != backends ]] || folder='src/backends/*'
  [[ ! -f src/text/$1/CMakeLists.txt ]] || folder=src/text
  [[ $1 != *_kernels ]] || folder='kernels/*'
  sed -n '/^## Folders/,/^## The graph/p' docs/architecture.md | cut -d'|' -f2 -s | grep -nF "\`$folder\`" | cut -d: -f1 ||
    { echo "The table lacks $folder" >&2 && return 1; }
}

for list in src/*/CMakeLists.txt src/backends/*/CMakeLists.txt; do
  name=$(cut -d/ -f2 <<<"$list")
  row=$(row_of "$name")
  uses=$(tr '\n' ' ' <"$list" | { grep -oE '\bUSES( +[a-z_]+)+|doppio_use_headers\(\S+[a-z_ ]+' || true; } |
    sed -E 's/^\S+//; s/doppio_//g')
  for used in $uses; do
    used_row=$(row_of "$used")
    [[ $used_row -gt $row || $used =~ ^(generator|gpu)$ ]] || { echo "$list uses $used, which is not below it" && exit 1; }
  done
done

# forbid PATTERN FOLDER...: no file in the folders includes a header that matches.
forbid() {
  if grep -rnE "#include [\"<]($1)" "${@:2}"; then echo "These includes go against the layers" && exit 1; fi
}

# A relative path would get round the include roots. The front ends' sub-folders share one root.
forbid '\.\./' src kernels
forbid 'cli/flags/|cli/commands/|gflags/' src/cli/inputs src/cli/output
forbid 'serve/(anthropic|inference|models|ollama|openai|tasks)/|serve/(call|routes)\.h' src/serve/http
forbid 'serve/(anthropic|ollama|openai)/' src/serve/models src/serve/tasks

project=$(mktemp -d)
trap 'rm -r "$project"' EXIT
cat >"$project/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.22)
project(layers NONE)
include("$PWD/cmake/Components.cmake")
doppio_component(lower USES upper)
END
grep -q 'doppio_lower uses doppio_upper' <<<"$(cmake -S "$project" -B "$project/build" 2>&1)"
