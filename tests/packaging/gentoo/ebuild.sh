#!/usr/bin/env bash
# The tarball, pkgcheck, and the ebuild's phases up to src_configure.
# shellcheck source=tests/packaging/gentoo/system.sh
source "$(dirname "$0")/system.sh"

package=$clone/ebuild/sci-ml/doppio

# Runs phases of the release ebuild, and prints what they said even if they fail.
phases() { ebuild "$package"/doppio-[0-8]*.ebuild clean "$@" 2>&1 || echo "The ebuild failed"; }

check_tarball() {
  local tarball
  tarball=$("$clone/scripts/dist")
  cmp "$tarball" "$(TZ=Pacific/Auckland "$clone/scripts/dist" "$scratch/tmp")"
  refuse Manifest "$(tar -tf "$tarball")"

  mv "$tarball" "$tarball.aside"
  expect "scripts/dist" "$(phases fetch)"
  mv "$tarball.aside" "$tarball"
}

check_cuda_settings() {
  expect "TORCH_CUDA_ARCH_LIST is unset" "$(USE=cuda phases pretend)"
  expect "Auto is not supported" "$(USE=cuda TORCH_CUDA_ARCH_LIST=Auto phases pretend)"
  expect "-DCMAKE_CUDA_HOST_COMPILER=/chosen/c\+\+" "$(USE=cuda CUDAHOSTCXX=/chosen/c++ phases configure)"
  expect "doppio [0-9.]+: cuda -cudnn " "$(USE="cuda -cudnn" phases configure)"

  # With an nvcc that accepts no compiler, only a tarball with PTX will do.
  mkdir -p "$scratch/tmp/refusing"
  ln -s /bin/false "$scratch/tmp/refusing/nvcc"
  local -x PATH=$scratch/tmp/refusing:$PATH USE=cuda
  expect "scripts/dist --ptx" "$(phases configure)"
  expect "Source prepared" "$(phases prepare)"
  mkdir "$(echo "$scratch"/tmp/portage/sci-ml/doppio-[0-8]*/work/doppio-*[0-9])/kernels/cuda/ptx"
  expect "-DDOPPIO_NVCC=OFF" "$(ebuild "$package"/doppio-[0-8]*.ebuild configure clean 2>&1)"
}

prepare
new_system amd64/23.0/no-multilib
"$clone/scripts/add-overlay"

step "The tarball and the Manifest"
check_tarball

# The stubs have only these two keywords, and GENTOO_REPO may lack most licences. The package that
# onnxruntime blocks is in GURU.
step "pkgcheck"
pkgcheck --config "$configuration" scan --cache-dir "$scratch/tmp/pkgcheck" --cache=-git --exit error,warning,style \
  --arches amd64,arm64 --keywords=-UnknownLicenses,-NonexistentBlocker --repo doppio

step "The live ebuild fetches and patches the clone that holds it"
expect "Source prepared" "$(ebuild "$package/doppio-9999.ebuild" clean prepare clean 2>&1)"

if command -v nvcc >/dev/null; then
  step "CUDA's settings"
  set_variable ACCEPT_LICENSE '*'
  check_cuda_settings
fi
