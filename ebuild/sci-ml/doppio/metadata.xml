<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<!-- maintainer-needed -->
	<longdescription>
		doppio runs ONNX models on the CPU and on NVIDIA GPUs. It is a C and C++
		library and a command, built from system libraries alone.
	</longdescription>
	<slots>
		<subslots>The version in the SONAME of libdoppio.so</subslots>
	</slots>
	<use>
		<flag name="cuda">Build the CUDA back end, with <pkg>dev-libs/cudnn</pkg>, for the GPUs in TORCH_CUDA_ARCH_LIST</flag>
		<flag name="nnpack">Build doppio's own Winograd convolution kernels</flag>
		<flag name="qnnpack">Build doppio's own integer kernels; without them int8 models run in floating point</flag>
		<flag name="openmp">Use OpenMP's threads instead of <pkg>dev-libs/pthreadpool</pkg></flag>
		<flag name="xnnpack">Build the back end on <pkg>sci-ml/XNNPACK</pkg></flag>
	</use>
</pkgmetadata>
