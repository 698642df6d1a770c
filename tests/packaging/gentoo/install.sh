#!/usr/bin/env bash
# The documented steps install doppio, and it runs a pretrained model. CXXFLAGS=-O1 makes the build quicker.
# shellcheck source=tests/packaging/gentoo/installed.sh
source "$(dirname "$0")/installed.sh"

add_pythons() {
  local python name targets=()
  mkdir -p "$prefix/usr/bin"
  for python in "${pythons[@]}"; do
    name=${python##*/}
    # compileall puts a socket in TMPDIR, and Portage's is too long a path for one here.
    printf '#!/bin/sh\nTMPDIR=/tmp exec "%s" "$@"\n' "$python" >"$prefix/usr/bin/$name"
    chmod +x "$prefix/usr/bin/$name"
    targets+=("${name/./_}")
  done
  set_variable PYTHON_TARGETS "${targets[*]}"
}

add_ccache() {
  # Portage turns off a ccache that it did not set up.
  set_variable CMAKE_CXX_COMPILER_LAUNCHER "env;-u;CCACHE_DISABLE;ccache"
  set_variable CCACHE_DIR "$(ccache --get-config cache_dir)"
  set_variable SANDBOX_WRITE "$(ccache --get-config cache_dir)"
}

prepare
rm -rf "$scratch/logs"
new_system amd64/23.0/no-multilib
set_variable PORTAGE_LOGDIR "$scratch/logs"
((${#pythons[@]} == 0)) || add_pythons
! command -v ccache >/dev/null || add_ccache
[[ ! -x /usr/bin/sandbox ]] || set_variable FEATURES "\${FEATURES} sandbox"

step "The documented steps"
configure_as_documented Gentoo
leave_out_what_the_host_lacks
run_documented_commands
check_installation
