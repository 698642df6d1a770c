<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<!-- maintainer-needed -->
	<longdescription>
		doppio runs ONNX models and language models on the CPU and on GPUs. It is a
		C and C++ library, a command, a server and a Python module, built from
		system libraries alone.
	</longdescription>
	<slots>
		<subslots>The version in the SONAME of libdoppio.so</subslots>
	</slots>
	<use>
		<flag name="cuda">Build the CUDA back end, for the GPUs in TORCH_CUDA_ARCH_LIST</flag>
		<flag name="cudnn">With cuda, convolve with <pkg>dev-libs/cudnn</pkg>; turn it off for Pascal and Volta</flag>
		<flag name="curl">Download models by their name on Hugging Face's hub, with <pkg>net-misc/curl</pkg></flag>
		<flag name="espeak">Turn text into phonemes for doppio speak, by running <pkg>app-accessibility/espeak-ng</pkg></flag>
		<flag name="ffmpeg">Read audio and video with <pkg>media-video/ffmpeg</pkg></flag>
		<flag name="heif">Read HEIC and AVIF photos with <pkg>media-libs/libheif</pkg></flag>
		<flag name="libedit">Edit lines and recall earlier ones in doppio chat, with <pkg>dev-libs/libedit</pkg></flag>
		<flag name="mpi">Let doppio train share each step among the processes that mpirun starts</flag>
		<flag name="nccl">Sum gradients between GPUs with NVIDIA's NCCL, which you must install yourself</flag>
		<flag name="nnpack">Build doppio's own Winograd convolution kernels</flag>
		<flag name="numpy">Build the Python module, for each of PYTHON_TARGETS</flag>
		<flag name="onnxruntime">Stand in for ONNX Runtime: install libonnxruntime.so and, with numpy, the Python package onnxruntime</flag>
		<flag name="opencl">Build the OpenCL back end, with <pkg>sci-libs/clblast</pkg></flag>
		<flag name="opencv">Read and write images with <pkg>media-libs/opencv</pkg></flag>
		<flag name="qnnpack">Build doppio's own integer kernels; without them int8 models run in floating point</flag>
		<flag name="openmp">Use OpenMP's threads instead of <pkg>dev-libs/pthreadpool</pkg></flag>
		<flag name="server">Build doppio serve, and install a service that runs it as its own user</flag>
		<flag name="vulkan">Build the Vulkan back end, for GPUs of any maker</flag>
		<flag name="xnnpack">Build the back end on <pkg>sci-ml/XNNPACK</pkg></flag>
	</use>
</pkgmetadata>
