#!/usr/bin/env bash
# What install.sh and rebuild.sh share: the checks of an installed doppio.
# shellcheck source=tests/packaging/gentoo/system.sh
source "$(dirname "$0")/system.sh"

# The first installation downloads it, and the one without curl finds it in the cache.
model=HuggingFaceTB/SmolLM2-135M-Instruct
export HF_HUB_CACHE=$scratch/hub

build_logs() { cat "$scratch"/logs/sci-ml:doppio-*.log; }

leave_out_what_the_host_lacks() {
  ((${#pythons[@]} > 0)) || { echo "No PYTHON was given, so numpy is off" && add_flags -numpy; }
  command -v nvcc >/dev/null || { echo "There is no nvcc, so cuda is off" && add_flags -cuda -cudnn; }
}

# The build has the flags that Portage recorded for it.
check_flags() {
  local flag info recorded is_on
  info=$(doppio info --json)
  recorded=" $(cat "$prefix"/var/db/pkg/sci-ml/doppio-*/USE) "
  for flag in "${flags[@]}"; do
    is_on=false
    [[ $recorded != *" $flag "* ]] || is_on=true
    expect "\"$flag\":$is_on" "$info"
  done
  expect "^USE=\"$(pkg-config --variable=use doppio)\"" "$(cat "$prefix/var/lib/doppio/build-config")"
  [[ $recorded != *" cuda "* ]] || expect "CUDA archs +$(portageq envvar TORCH_CUDA_ARCH_LIST)\$" "$(doppio info)"
}

# transformers' greedy search gives the same word.
run_model() {
  local options prompt="The capital of France is"
  read -ra options <<<"$(pkg-config --cflags --libs doppio)"
  cc "$prefix"/usr/share/doc/doppio-*/examples/complete.c "${options[@]}" -o "$scratch/tmp/complete"
  doppio generate "$model" --raw --prompt "$prompt" --max-tokens 1 | grep -w Paris
  "$scratch/tmp/complete" "$model" "$prompt" | grep "^$prompt Paris"
}

check_installation() {
  # No package owns the host's libraries.
  refuse . "$(build_logs | grep "QA Notice" | grep -v "Unresolved soname dependencies")"
  expect "^$prefix/" "$(command -v doppio)"
  check_flags
  run_model
}
