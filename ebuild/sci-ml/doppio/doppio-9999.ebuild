# Copyright 2026 the doppio authors
# Distributed under the terms of the BSD 3-Clause License

EAPI=8

inherit cmake cuda prefix toolchain-funcs

DESCRIPTION="Deep learning framework that runs ONNX models on the CPU and on GPUs"
HOMEPAGE="https://wiki.gentoo.org/wiki/No_homepage"

if [[ ${PV} == 9999 ]]; then
	inherit git-r3
	# By default, the clone that holds this overlay.
	: "${EGIT_REPO_URI:=file://${BASH_SOURCE[0]%/*/*/*/*}}"
else
	SRC_URI="${P}.tar.gz"
	KEYWORDS="~amd64 ~arm64"
	RESTRICT="fetch"
fi

LICENSE="BSD"
SLOT="0/0" # The subslot is libdoppio.so's SONAME version.
IUSE="cuda +nnpack openmp +qnnpack test xnnpack"
REQUIRED_USE="cuda? ( elibc_glibc )"
RESTRICT+=" !test? ( test )"

RDEPEND="
	dev-cpp/abseil-cpp:=
	dev-cpp/gflags:=
	>=dev-cpp/glog-0.6:=
	>=dev-cpp/highway-1.0.3:=
	dev-libs/cpuinfo
	>=dev-libs/libfmt-9:=
	dev-libs/libpcre2:=[unicode]
	dev-libs/libutf8proc:=
	dev-libs/protobuf:=
	dev-libs/sleef
	>=sci-ml/onnx-1.12:=
	cuda? (
		>=dev-libs/cudnn-9:=
		>=dev-util/nvidia-cuda-toolkit-12:=
	)
	!openmp? ( dev-libs/pthreadpool )
	xnnpack? (
		dev-libs/pthreadpool
		sci-ml/XNNPACK
	)
"
DEPEND="
	${RDEPEND}
	>=dev-cpp/eigen-3.4
	dev-cpp/nlohmann_json
	test? ( dev-cpp/gtest )
"
BDEPEND="
	cuda? ( >=dev-util/nvidia-cuda-toolkit-12 )
	test? ( virtual/pkgconfig )
"

# They come with the source, so each version has the ones that apply to it.
PATCHES=(
	"${S}"/patches/gentoo.patch
	"${S}"/patches/install-dirs.patch
)

doppio_check_settings() {
	[[ ${MERGE_TYPE} == binary ]] && return

	use openmp && tc-check-openmp
	if use cuda && [[ ${TORCH_CUDA_ARCH_LIST} == *Auto* ]]; then
		eerror "TORCH_CUDA_ARCH_LIST=Auto would make the package depend on the build host's GPU."
		eerror "Name yours in make.conf instead. This prints its number:"
		eerror "  nvidia-smi --query-gpu=compute_cap --format=csv,noheader"
		die "TORCH_CUDA_ARCH_LIST=Auto is not supported"
	fi
}

# Prints a C++ compiler that nvcc accepts: the user's choice, the system's, or an older GCC.
doppio_cuda_host_compiler() {
	local gcc_dir
	if [[ -n ${CUDAHOSTCXX} ]]; then
		echo "${CUDAHOSTCXX}"
	elif nvcc -ccbin "$(tc-getCXX)" -x cu -E /dev/null &>/dev/null; then
		tc-getCXX
	else
		gcc_dir=$(CC=gcc CPP="gcc -E" cuda_gccdir) || return
		echo "${gcc_dir}/g++"
	fi
}

pkg_pretend() {
	doppio_check_settings

	if [[ ${MERGE_TYPE} != binary && -z ${TORCH_CUDA_ARCH_LIST} ]] && use cuda; then
		ewarn "TORCH_CUDA_ARCH_LIST is unset, so doppio will be built for every common GPU"
		ewarn "that your CUDA toolkit supports. To build faster, name yours in make.conf:"
		ewarn "  TORCH_CUDA_ARCH_LIST=\"8.6\"           one compute capability"
		ewarn "  TORCH_CUDA_ARCH_LIST=\"7.5 9.0+PTX\"   two, and code that newer GPUs can compile"
		ewarn "  TORCH_CUDA_ARCH_LIST=\"Ampere\"        a family"
		ewarn "This prints your GPU's number:"
		ewarn "  nvidia-smi --query-gpu=compute_cap --format=csv,noheader"
	fi
}

pkg_setup() {
	doppio_check_settings
}

pkg_nofetch() {
	einfo "${P}.tar.gz is not published. This command, in the clone that holds this"
	einfo "overlay, writes it to your DISTDIR and writes the Manifest:"
	einfo "  scripts/dist"
}

src_unpack() {
	if [[ ${PV} == 9999 ]]; then
		# The clone need not belong to the user who builds it.
		git config --global --add safe.directory "${EGIT_REPO_URI#file://}/.git" || die
		git-r3_src_unpack
	else
		default
	fi
}

src_prepare() {
	cmake_src_prepare
	eprefixify cmake/{CudaToolkit,Install}.cmake
}

src_configure() {
	local mycmakeargs=(
		-DBUILD_TESTING=$(usex test)
		-DUSE_CUDA=$(usex cuda)
		-DUSE_CUDNN=$(usex cuda)
		-DUSE_NNPACK=$(usex nnpack)
		-DUSE_OPENMP=$(usex openmp)
		-DUSE_QNNPACK=$(usex qnnpack)
		-DUSE_XNNPACK=$(usex xnnpack)
	)

	if use cuda; then
		cuda_add_sandbox
		local host_compiler
		host_compiler=$(doppio_cuda_host_compiler) || die "nvcc accepts no installed compiler; set CUDAHOSTCXX"
		mycmakeargs+=(
			-DCMAKE_CUDA_HOST_COMPILER="${host_compiler}"
			-DTORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST}"
		)
	fi

	cmake_src_configure
}

src_test() {
	# The tests that need a GPU skip themselves when they see none.
	use cuda && cuda_add_sandbox
	local -x CUDA_VISIBLE_DEVICES=""
	cmake_src_test
}

src_install() {
	local DOCS=()
	cmake_src_install
	docompress -x /usr/share/doc/${PF}/examples
}
