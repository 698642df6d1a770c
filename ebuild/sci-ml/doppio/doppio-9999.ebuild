# Copyright 2026 the doppio authors
# Distributed under the terms of the BSD 3-Clause License

EAPI=8

PYTHON_COMPAT=( python3_{12..14} )
inherit cmake cuda prefix python-r1 systemd toolchain-funcs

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
IUSE="cuda +cudnn +curl +espeak ffmpeg heif +libedit mpi nccl +nnpack numpy onnxruntime opencl opencv openmp +qnnpack server test vulkan xnnpack"
# CLBlast and XNNPACK have no arm64 keyword.
REQUIRED_USE="
	arm64? ( !opencl !xnnpack )
	cuda? ( elibc_glibc )
	ffmpeg? ( opencv )
	nccl? ( cuda mpi )
	numpy? ( ${PYTHON_REQUIRED_USE} )
"
RESTRICT+=" !test? ( test )"

# NCCL has no package to depend on; see profiles/package.use.mask.
# CLBlast is built for either OpenCL or CUDA. Saying both lets autounmask override a global cuda.
COMMON_DEPEND="
	dev-cpp/abseil-cpp:=
	dev-cpp/gflags:=
	>=dev-cpp/glog-0.6:=
	>=dev-cpp/highway-1.0.3:=
	dev-libs/cpuinfo
	>=dev-libs/libfmt-9:=
	dev-libs/libpcre2:=[unicode]
	dev-libs/libutf8proc:=
	dev-libs/libzip:=
	dev-libs/protobuf:=
	dev-libs/sleef
	>=dev-libs/xxhash-0.8
	>=sci-ml/onnx-1.12:=
	cuda? (
		>=dev-util/nvidia-cuda-toolkit-12:=
		cudnn? ( >=dev-libs/cudnn-9:= )
	)
	curl? (
		dev-libs/openssl:=
		>=net-misc/curl-7.87[ssl]
	)
	ffmpeg? ( >=media-video/ffmpeg-5:= )
	heif? ( >=media-libs/libheif-1.15:=[aom,de265] )
	libedit? ( dev-libs/libedit )
	mpi? ( virtual/mpi )
	numpy? ( ${PYTHON_DEPS} )
	opencl? (
		virtual/opencl
		!arm64? ( sci-libs/clblast[-cuda(-),opencl] )
	)
	opencv? ( >=media-libs/opencv-4:=[jpeg,jpeg2k,png,tiff,webp] )
	!openmp? ( dev-libs/pthreadpool )
	server? ( virtual/zlib:= )
	vulkan? (
		media-libs/shaderc
		media-libs/vulkan-loader
	)
	xnnpack? (
		dev-libs/pthreadpool
		!arm64? ( sci-ml/XNNPACK )
	)
"
# sci-libs/onnxruntime is GURU's, and installs the same library and Python package.
# The toolkit does not pull in a driver. CUDA 13 needs the 580 series, which also runs Pascal and Volta.
RDEPEND="
	${COMMON_DEPEND}
	cuda? ( >=x11-drivers/nvidia-drivers-580 )
	espeak? ( app-accessibility/espeak-ng )
	numpy? ( dev-python/numpy[${PYTHON_USEDEP}] )
	onnxruntime? ( !sci-libs/onnxruntime )
	server? (
		acct-group/doppio
		acct-user/doppio
	)
"
DEPEND="
	${COMMON_DEPEND}
	>=dev-cpp/eigen-3.4
	dev-cpp/nlohmann_json
	numpy? ( >=dev-python/pybind11-2.10[${PYTHON_USEDEP}] )
	opencl? ( dev-util/opencl-headers )
	server? ( >=dev-libs/boost-1.74 )
	test? ( dev-cpp/gtest )
	vulkan? ( dev-util/vulkan-headers )
"
BDEPEND="
	virtual/pkgconfig
	cuda? ( >=dev-util/nvidia-cuda-toolkit-12 )
	numpy? (
		${PYTHON_DEPS}
		test? ( dev-python/numpy[${PYTHON_USEDEP}] )
	)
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

# Prints a C++ compiler for nvcc: the user's choice, the system's, or the newest GCC that it accepts.
# cuda_gccdir is of no use here, because it dies if there is none.
doppio_cuda_host_compiler() {
	if [[ -n ${CUDAHOSTCXX} ]]; then
		echo "${CUDAHOSTCXX}"
		return
	fi

	local compiler slots
	mapfile -t slots < <(printf '%s\n' "${BROOT}/usr/bin/${CHOST}"-g++-[0-9]* | sort --version-sort --reverse)
	for compiler in "$(tc-getCXX)" "${slots[@]}"; do
		if nvcc -ccbin "${compiler}" -x cu -E /dev/null &>/dev/null; then
			echo "${compiler}"
			return
		fi
	done
	return 1
}

doppio_configure_cuda() {
	cuda_add_sandbox
	mycmakeargs+=( -DTORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST}" )

	local host_compiler
	if host_compiler=$(doppio_cuda_host_compiler); then
		mycmakeargs+=( -DCMAKE_CUDA_HOST_COMPILER="${host_compiler}" )
	elif [[ -d kernels/cuda/ptx ]]; then
		ewarn "nvcc accepts no installed compiler, so doppio will use the PTX in its tarball."
		ewarn "That needs compute capability 8.0 or later, and ignores TORCH_CUDA_ARCH_LIST."
		mycmakeargs+=( -DDOPPIO_NVCC=OFF )
	else
		eerror "Install a slot of sys-devel/gcc that nvcc supports, or set CUDAHOSTCXX. Or use"
		eerror "a tarball from \"scripts/dist --ptx\", which needs no host compiler."
		die "nvcc accepts no installed compiler"
	fi
}

doppio_add_python() {
	pythons+="${pythons:+;}${PYTHON}"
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
		-DCMAKE_INSTALL_LOCALSTATEDIR="${EPREFIX}/var"
		-DUSE_CUDA=$(usex cuda)
		-DUSE_CUDNN=$(usex cudnn)
		-DUSE_CURL=$(usex curl)
		-DUSE_ESPEAK=$(usex espeak)
		-DUSE_FFMPEG=$(usex ffmpeg)
		-DUSE_HEIF=$(usex heif)
		-DUSE_LIBEDIT=$(usex libedit)
		-DUSE_MPI=$(usex mpi)
		-DUSE_NCCL=$(usex nccl)
		-DUSE_NNPACK=$(usex nnpack)
		-DUSE_NUMPY=$(usex numpy)
		-DUSE_ONNXRUNTIME_API=$(usex onnxruntime)
		-DUSE_OPENCL=$(usex opencl)
		-DUSE_OPENCV=$(usex opencv)
		-DUSE_OPENMP=$(usex openmp)
		-DUSE_QNNPACK=$(usex qnnpack)
		-DUSE_SERVER=$(usex server)
		-DUSE_VULKAN=$(usex vulkan)
		-DUSE_XNNPACK=$(usex xnnpack)
	)

	use cuda && doppio_configure_cuda

	# The library is built once, and only the small extension for each Python.
	if use numpy; then
		local pythons=""
		python_foreach_impl doppio_add_python
		mycmakeargs+=( -DDOPPIO_PYTHONS="${pythons}" )
	fi

	cmake_src_configure
}

src_test() {
	# The drivers look for GPUs, and must find none without breaking the sandbox's rules.
	# The tests that need one then skip themselves.
	if use cuda || use opencl || use vulkan; then
		cuda_add_sandbox
		addpredict /dev/dri
		addpredict /dev/kfd
	fi
	local -x CUDA_VISIBLE_DEVICES="" VK_ICD_FILENAMES=/dev/null
	cmake_src_test
}

src_install() {
	local DOCS=()
	cmake_src_install
	docompress -x /usr/share/doc/${PF}/examples

	use numpy && python_foreach_impl python_optimize
	if use server; then
		newinitd packaging/service/doppio.initd doppio
		systemd_dounit packaging/service/doppio.service

		# The settings of both may hold an API key.
		newconfd packaging/service/doppio.confd doppio
		insinto /etc/doppio
		newins packaging/service/doppio.env serve.env
		fperms 0600 /etc/conf.d/doppio /etc/doppio/serve.env
	fi
}
