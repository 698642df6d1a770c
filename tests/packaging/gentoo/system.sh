#!/usr/bin/env bash
# What the stages share: a stable Gentoo system in a scratch prefix, and a reader of docs/packaging.md.
# Its packages are empty stubs, so the host's libraries stand in for them. The arguments are scripts/test-emerge's.
# shellcheck disable=SC2034 # The stages use these variables.
set -euo pipefail

gentoo=$(realpath "$1")
scratch=$(realpath -m "$2")
pythons=("${@:3}")
here=$(realpath "$(dirname "$0")")
clone=$scratch/clone
tree=$scratch/tree
prefix=$scratch/prefix
configuration=$prefix/etc/portage
mapfile -t flags < <(sed -nE 's/^doppio_switch\((\w+) .*/\1/p' "$here/../../../cmake/Options.cmake")

PORTAGE_USERNAME=$(id -un)
PORTAGE_GRPNAME=$(id -gn)
export PORTAGE_OVERRIDE_EPREFIX=$prefix PORTAGE_USERNAME PORTAGE_GRPNAME NOCOLOR=true
export PATH=$scratch/bin:$prefix/usr/bin:$PATH LD_LIBRARY_PATH=$prefix/usr/lib64 PKG_CONFIG_PATH=$prefix/usr/lib64/pkgconfig
# Portage prefers the environment to make.conf.
unset ACCEPT_KEYWORDS ACCEPT_LICENSE CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER TORCH_CUDA_ARCH_LIST USE

step() { echo "---- $*"; }
fail() { echo "$*" >&2 && exit 1; }
expect() { grep -qE -- "$1" <<<"$2" || fail "Expected /$1/ in: $2"; }
refuse() { ! grep -qE -- "$1" <<<"$2" || fail "Did not expect /$1/ in: $2"; }

# configure SETTING LINE: appends to a file or folder in /etc/portage.
configure() {
  local file=$configuration/$1
  [[ ! -d $file ]] || file+=/user
  mkdir -p "${file%/*}"
  echo "$2" >>"$file"
}

set_variable() { configure make.conf "$1=\"$2\""; }
# PCRE2 takes only one of libedit and readline, which profiles turn on.
add_flags() {
  local words=" $* "
  set_variable USE "\${USE}${words/ libedit / libedit -readline }"
}

# Clones HEAD, and makes a repository of Gentoo's eclasses and profiles with the stubs.
prepare() {
  rm -rf "$clone" "$tree" "$prefix" "${scratch:?}"/{bin,tmp}
  mkdir -p "$tree/metadata" "$prefix/share" "$scratch"/{bin,tmp}
  git clone --quiet "$here/../../.." "$clone"
  cp -a "$gentoo"/{eclass,licenses,profiles} "$tree"
  cp "$gentoo/metadata/layout.conf" "$tree/metadata"
  python3 "$here/stubs.py" write "$tree"

  # Portage looks for its defaults under the prefix, and calls GNU tar by Gentoo's name for it.
  ln -s "$(dirname "$(command -v emerge)")/../share/portage" "$prefix/share/"
  ln -s "$(command -v tar)" "$scratch/bin/gtar"
}

# new_system [PROFILE]: /etc/portage as a stage 3 has it, with nothing installed.
new_system() {
  rm -rf "$configuration" "$prefix/var/db"
  mkdir -p "$configuration"/{package.{accept_keywords,mask,use},repos.conf}
  ln -s "$tree/profiles/default/linux/${1:-amd64/23.0}" "$configuration/make.profile"
  configure repos.conf $'[gentoo]\nlocation = '"$tree"

  set_variable CHOST "$(gcc -dumpmachine)"
  set_variable CHOST_amd64 "$(gcc -dumpmachine)"
  set_variable CFLAGS "-O2 -pipe"
  set_variable CXXFLAGS "-O2 -pipe"
  set_variable MAKEOPTS "-j$(nproc)"
  set_variable DISTDIR "$scratch/distfiles"
  set_variable PORTAGE_TMPDIR "$scratch/tmp"
  set_variable FEATURES "-news -sandbox -usersandbox -userpriv -userfetch -ipc-sandbox -pid-sandbox -network-sandbox"
  set_variable EMERGE_DEFAULT_OPTS "--quiet-build --verbose"
}

# documented HEADING: prints the code under that heading, with the prefix's /etc/portage. A block that starts with
# "# /etc/portage/FILE" holds lines for that file, and is printed as the calls that append them.
documented() {
  awk -v heading="$1" -v quote="'" '
    /^```/ { in_block = !in_block; file = ""; next }
    !in_block && sub(/^#+ /, "") { in_section = $0 == heading }
    !in_block || !in_section { next }
    sub(/^# \/etc\/portage\//, "") { file = $0; next }
    { print file ? "configure " file " " quote $0 quote : $0 }
  ' "$clone/docs/packaging.md" | sed "s|/etc/portage|$configuration|g" | grep . || fail "No code under \"$1\""
}

configure_as_documented() {
  local calls
  calls=$(documented "$1" | grep '^configure ')
  eval "$calls"
}

run_documented_commands() {
  local commands
  commands=$(documented Gentoo | grep -v '^configure ')
  (cd "$clone" && bash -exo pipefail -c "$commands" 2>&1)
}
