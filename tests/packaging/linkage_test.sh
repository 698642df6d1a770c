#!/usr/bin/env bash
# A flag's library is linked when the flag is on and not when it is off, and a module's by that module alone.
set -euo pipefail
shopt -s nullglob
readelf=$1
libdir=$2
use=" $3 always "

# expect FLAG LIBRARY-PATTERN FILE: with FLAG, that file and no other needs the library.
expect() {
  local expected='' found='' file
  [[ $use != *" $1 "* ]] || expected=" $3"
  for file in "$libdir"/*.so "$libdir"/doppio/*.so "$libdir"/../bin/doppio; do
    # XNNPACK's API takes a pthreadpool, whichever threads the core uses.
    [[ $2 != pthreadpool || $file != */xnnpack.so ]] || continue
    if grep -qE "NEEDED.*\[lib($2)\.so" <<<"$("$readelf" --dynamic "$file")"; then found+=" ${file##*/}"; fi
  done
  if [[ ${found/-[0-9]*.so/.so} != "$expected" ]]; then
    echo "With USE=\"$use\", lib$2 should be linked by [$expected ], but is by [$found ]"
    return 1
  fi
}

expect cuda 'cublasLt|nvrtc' cuda.so
expect cudnn cudnn cuda.so
expect curl 'curl|crypto' curl.so
expect ffmpeg 'avcodec|avformat|avutil|swresample|swscale' ffmpeg.so
expect heif heif heif.so
expect libedit edit doppio
expect mpi 'mpi|mpich' mpi.so
expect nccl nccl nccl.so
expect opencl 'OpenCL|clblast' opencl.so
expect opencv 'opencv_\w+' opencv.so
expect vulkan vulkan vulkan.so
expect xnnpack XNNPACK xnnpack.so
expect always zip zip.so
expect openmp 'gomp|omp' libdoppio-core.so
expect -openmp pthreadpool libdoppio-core.so
# The driver is opened at run time, so that a CUDA build starts on a machine without one.
expect never 'cuda|cudart' ''
# eSpeak NG is under the GPL, so it is only ever run as a program.
expect never 'espeak|espeak-ng' ''
# The stand-in for ONNX Runtime is for other programs, and the real one is never linked.
expect never onnxruntime ''
