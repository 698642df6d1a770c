#!/usr/bin/env bash
# The documented steps resolve every dependency on a stable system, whatever the flags. Nothing is built.
# shellcheck source=tests/packaging/gentoo/system.sh
source "$(dirname "$0")/system.sh"

declare -A companions=([cudnn]=cuda [ffmpeg]=opencv [nccl]="cuda mpi")
declare -A masked=([amd64]=nccl [arm64]="cuda cudnn mpi nccl opencl xnnpack")
stop="Every dependency is resolved"

documented_system() {
  new_system "$@"
  configure_as_documented Gentoo
}

# Runs the steps up to doppio's first phase, and sets `plan` to what emerge would merge.
resolve() {
  local output
  configure bashrc "pre_pkg_pretend() { [[ \$CATEGORY/\$PN != sci-ml/doppio ]] || die '$stop'; }"
  output=$(run_documented_commands) || true
  expect "^ \* +$stop" "$output"
  plan=$(grep '^\[ebuild' <<<"$output")
}

# resolve_flags ARCH FLAG...: turns on those flags, for every package, and no others. Only `test` is for doppio alone.
resolve_flags() {
  local arch=$1 flag
  shift
  step "$arch: $*"
  documented_system "$arch/23.0"
  add_flags "${flags[@]/#/-}" "$@" -test
  [[ " $* " != *" test "* ]] || configure package.use "sci-ml/doppio test"
  resolve
  for flag in "$@"; do
    [[ " ${masked[$arch]} " != *" $flag "* ]] || flag="\(-$flag\)"
    expect "sci-ml/doppio-.* USE=\"([^\"]* )?${flag}[ \"]" "$plan"
  done
}

prepare

step "The stubs' facts"
new_system
sed -i "s|$tree|$gentoo|" "$configuration/repos.conf/user"
python3 "$here/stubs.py" compare

step "The documented make.conf"
documented_system
resolve
for package in acct-{group,user}/doppio dev-libs/cudnn dev-util/nvidia-cuda-toolkit-13 x11-drivers/nvidia-drivers; do
  expect "$package" "$plan"
done
expect 'media-libs/opencv-4\.12.* jpeg2k ' "$plan"
refuse 'doppio-9999' "$plan"
step "What the steps wrote is enough for a plain emerge"
emerge --pretend --quiet sci-ml/doppio >/dev/null

step "On a desktop profile, with single files for settings, and twice"
documented_system amd64/23.0/desktop/systemd
rmdir "$configuration"/package.*
mv "$configuration/repos.conf/user" "$scratch/tmp/repos.conf"
rmdir "$configuration/repos.conf"
printf %s "$(cat "$scratch/tmp/repos.conf")" >"$configuration/repos.conf"
printf 'dev-cpp/glog gflags' >"$configuration/package.use"
resolve
resolve
expect 'dev-cpp/glog-.*USE="gflags' "$plan"

# Gentoo's profile masks cuda for a stable OpenCV.
step "With an OpenCV that is in testing"
documented_system
configure package.accept_keywords media-libs/opencv
add_flags cudnn
resolve
expect 'media-libs/opencv-4\.14.* -cuda -cudnn ' "$plan"
sed -i '/ -cuda -cudnn$/d' "$configuration"/package.use/*
expect 'cuda\? \( contrib \)' "$(emerge --pretend sci-ml/doppio 2>&1)"

step "An OpenCV that is installed with cuda keeps it"
documented_system
configure package.accept_keywords media-libs/opencv
add_flags contrib
ebuild "$tree"/media-libs/opencv/opencv-4.14*.ebuild merge >/dev/null
resolve
expect 'media-libs/opencv-4\.14.*"contrib cuda ' "$plan"

step "Pascal and Volta"
documented_system
configure_as_documented "Pascal and Volta"
resolve
expect nvidia-cuda-toolkit-12 "$plan"
expect nvidia-drivers-580 "$plan"
refuse dev-libs/cudnn "$plan"

step "The live ebuild"
documented_system
configure_as_documented "The live ebuild"
resolve
expect 'sci-ml/doppio-9999' "$plan"

step "NCCL"
documented_system
configure_as_documented NCCL
resolve
expect 'sci-ml/doppio-.* nccl ' "$plan"

step "REQUIRED_USE"
expect 'nccl\? \( cuda mpi \)' "$(USE=-mpi emerge --pretend sci-ml/doppio 2>&1)"
expect 'ffmpeg\? \( opencv \)' "$(USE="ffmpeg -opencv" emerge --pretend sci-ml/doppio 2>&1)"

for arch in amd64 arm64; do
  resolve_flags $arch
  for flag in "${flags[@]}"; do
    read -ra others <<<"${companions[$flag]:-}"
    resolve_flags $arch "$flag" "${others[@]}"
  done
  resolve_flags $arch "${flags[@]}"
done

step "Without the mask, the ebuild refuses what arm64 lacks"
rm -r "$configuration/profile"
expect 'arm64\? \( !opencl !xnnpack \)' "$(emerge --pretend sci-ml/doppio 2>&1)"
