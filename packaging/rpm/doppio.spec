# rpmbuild --with cuda adds the CUDA module. It needs NVIDIA's toolkit, and reads TORCH_CUDA_ARCH_LIST.
%bcond_with cuda
# With it, --without cudnn drops the need for cuDNN.
%bcond_without cudnn
# With it, --with nccl adds the NCCL module. It needs NVIDIA's NCCL.
%bcond_with nccl
%bcond_without xnnpack

# The stand-in must not be chosen to satisfy a dependency on the real ONNX Runtime.
%global __provides_exclude ^(libonnxruntime\\.so|python[0-9.]*dist\\(onnxruntime\\))

Name:           doppio
Version:        0.1.0
Release:        1%{?dist}
Summary:        Deep learning framework built from system libraries
License:        BSD-3-Clause
# scripts/dist makes it.
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  boost-devel
BuildRequires:  clblast-devel
BuildRequires:  cmake >= 3.22
BuildRequires:  cpuinfo-devel
BuildRequires:  eigen3-devel
BuildRequires:  ffmpeg-free-devel
BuildRequires:  fmt-devel
BuildRequires:  gcc-c++
BuildRequires:  gflags-devel
BuildRequires:  glog-devel
BuildRequires:  gmock-devel
BuildRequires:  gtest-devel
BuildRequires:  highway-devel
BuildRequires:  json-devel
BuildRequires:  libcurl-devel
BuildRequires:  libedit-devel
BuildRequires:  libheif-devel
BuildRequires:  libshaderc-devel
BuildRequires:  libzip-devel
BuildRequires:  ocl-icd-devel
BuildRequires:  onnx-devel
BuildRequires:  opencv-devel
BuildRequires:  openmpi-devel
BuildRequires:  openssl-devel
BuildRequires:  pcre2-devel
BuildRequires:  protobuf-devel
BuildRequires:  pybind11-devel
BuildRequires:  python3-devel
BuildRequires:  python3-numpy
BuildRequires:  sleef-devel
BuildRequires:  systemd-rpm-macros
BuildRequires:  utf8proc-devel
BuildRequires:  vulkan-headers
BuildRequires:  vulkan-loader-devel
BuildRequires:  xxhash-devel
BuildRequires:  zlib-devel
%if %{with xnnpack}
BuildRequires:  pthreadpool-devel
BuildRequires:  xnnpack-devel
%endif
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description
doppio runs ONNX models on CPUs and GPUs. This package holds the command that
runs, inspects, checks and times models.

%package libs
Summary:        The doppio library
Recommends:     espeak-ng

%description libs
The shared library of doppio, with the CPU back end.

%package devel
Summary:        Development files for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The C and C++ headers of doppio, its pkg-config file and its CMake package.

%package ffmpeg
Summary:        Audio and video input for doppio
Requires:       %{name}-opencv%{?_isa} = %{version}-%{release}

%description ffmpeg
The module that reads audio and video with FFmpeg.

%package heif
Summary:        HEIC and AVIF input for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description heif
The module that reads HEIC and AVIF photos with libheif.

%package mpi
Summary:        Data-parallel training for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description mpi
The module that lets the processes of an Open MPI job train one model together.

%package onnxruntime
Summary:        Stand-in for the library of ONNX Runtime
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
Conflicts:      onnxruntime
Conflicts:      onnxruntime-devel

%description onnxruntime
A library with the C ABI of ONNX Runtime, which runs models with doppio.

%package opencl
Summary:        OpenCL back end for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description opencl
The module that runs models on GPUs through OpenCL and CLBlast.

%package opencv
Summary:        Image input for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description opencv
The module that reads and writes images with OpenCV.

%package server
Summary:        HTTP server of doppio
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description server
The module behind "doppio serve", and a service that runs it as its own user.

%package vulkan
Summary:        Vulkan back end for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description vulkan
The module that runs models on GPUs of any maker.

%package -n python3-doppio
Summary:        Python module of doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
Requires:       python3-numpy

%description -n python3-doppio
The Python module, which runs models on NumPy's arrays and generates text.

%package -n python3-doppio-onnxruntime
Summary:        Stand-in for the Python package of ONNX Runtime
Requires:       %{name}-onnxruntime%{?_isa} = %{version}-%{release}
Requires:       python3-doppio%{?_isa} = %{version}-%{release}
Conflicts:      python3-onnxruntime

%description -n python3-doppio-onnxruntime
A Python package with the name and API of ONNX Runtime's, which runs models
with doppio.

%if %{with xnnpack}
%package xnnpack
Summary:        XNNPACK back end for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description xnnpack
The module that runs convolutional networks on the system's XNNPACK.
%endif

%if %{with cuda}
%package cuda
Summary:        CUDA back end for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description cuda
The module that runs models on NVIDIA's GPUs.
%endif

%if %{with nccl}
%package nccl
Summary:        Training on several GPUs for doppio
Requires:       %{name}-cuda%{?_isa} = %{version}-%{release}
Requires:       %{name}-mpi%{?_isa} = %{version}-%{release}

%description nccl
The module that sums gradients between GPUs with NCCL.
%endif

%prep
%autosetup

%build
%{?_openmpi_load}
%cmake \
  -DBUILD_TESTING=ON \
  -DUSE_CUDA=%{with cuda} \
  -DUSE_CUDNN=%{with cudnn} \
  -DUSE_CURL=ON \
  -DUSE_ESPEAK=ON \
  -DUSE_FFMPEG=ON \
  -DUSE_HEIF=ON \
  -DUSE_LIBEDIT=ON \
  -DUSE_MPI=ON \
  -DUSE_NCCL=%{with nccl} \
  -DUSE_NUMPY=ON \
  -DUSE_ONNXRUNTIME_API=ON \
  -DUSE_OPENCL=ON \
  -DUSE_OPENCV=ON \
  -DUSE_OPENMP=ON \
  -DUSE_SERVER=ON \
  -DUSE_VULKAN=ON \
  -DUSE_XNNPACK=%{with xnnpack}
%cmake_build

%install
%cmake_install
rm %{buildroot}%{_datadir}/doc/%{name}/LICENSE
install -Dm644 packaging/service/doppio.service -t %{buildroot}%{_unitdir}
install -Dm644 packaging/service/doppio.sysusers %{buildroot}%{_sysusersdir}/doppio.conf
install -Dm600 packaging/service/doppio.env %{buildroot}%{_sysconfdir}/doppio/serve.env

%check
%ctest

%post server
%systemd_post doppio.service

%preun server
%systemd_preun doppio.service

%postun server
%systemd_postun_with_restart doppio.service

%files
%doc %{_datadir}/doc/%{name}
%{_bindir}/doppio
%{_datadir}/bash-completion/completions/doppio
%{_datadir}/doppio
%{_datadir}/zsh/site-functions/_doppio
%{_mandir}/man1/doppio*.1*

%files libs
%license LICENSE
%dir %{_libdir}/doppio
%{_libdir}/doppio/build-config
%{_libdir}/doppio/curl.so
%{_libdir}/doppio/zip.so
%{_libdir}/libdoppio-core-%{version}.so
%{_libdir}/libdoppio.so.0*

%files devel
%{_includedir}/doppio
%{_libdir}/cmake/doppio
%{_libdir}/libdoppio.so
%{_libdir}/pkgconfig/doppio.pc

%files ffmpeg
%{_libdir}/doppio/ffmpeg.so

%files heif
%{_libdir}/doppio/heif.so

%files mpi
%{_libdir}/doppio/mpi.so

%files onnxruntime
%{_libdir}/libonnxruntime.so
%{_libdir}/libonnxruntime.so.1

%files opencl
%{_libdir}/doppio/opencl.so

%files opencv
%{_libdir}/doppio/opencv.so

%files server
%dir %{_sysconfdir}/doppio
%config(noreplace) %{_sysconfdir}/doppio/serve.env
%{_libdir}/doppio/server.so
%{_sysusersdir}/doppio.conf
%{_unitdir}/doppio.service

%files vulkan
%{_libdir}/doppio/vulkan.so

%files -n python3-doppio
%{python3_sitearch}/doppio

%files -n python3-doppio-onnxruntime
%{python3_sitearch}/onnxruntime
%{python3_sitearch}/onnxruntime-*.dist-info

%if %{with xnnpack}
%files xnnpack
%{_libdir}/doppio/xnnpack.so
%endif

%if %{with cuda}
%files cuda
%{_libdir}/doppio/cuda.so
%endif

%if %{with nccl}
%files nccl
%{_libdir}/doppio/nccl.so
%endif

%changelog
* Fri Dec 25 2026 The doppio authors <doppio@example.org> - 0.1.0-1
- Package doppio 0.1.0.
