# rpmbuild --with cuda adds the CUDA module. It needs NVIDIA's toolkit and cuDNN, and reads TORCH_CUDA_ARCH_LIST.
%bcond_with cuda
%bcond_without xnnpack

Name:           doppio
Version:        0.1.0
Release:        1%{?dist}
Summary:        Deep learning framework built from system libraries
License:        BSD-3-Clause
# scripts/dist makes it.
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cmake >= 3.22
BuildRequires:  cpuinfo-devel
BuildRequires:  eigen3-devel
BuildRequires:  fmt-devel
BuildRequires:  gcc-c++
BuildRequires:  gflags-devel
BuildRequires:  glog-devel
BuildRequires:  gmock-devel
BuildRequires:  gtest-devel
BuildRequires:  highway-devel
BuildRequires:  json-devel
BuildRequires:  onnx-devel
BuildRequires:  pcre2-devel
BuildRequires:  protobuf-devel
BuildRequires:  sleef-devel
BuildRequires:  utf8proc-devel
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

%description libs
The shared library of doppio, with the CPU back end.

%package devel
Summary:        Development files for doppio
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The C and C++ headers of doppio, its pkg-config file and its CMake package.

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

%prep
%autosetup

%build
%cmake \
  -DBUILD_TESTING=ON \
  -DUSE_CUDA=%{with cuda} \
  -DUSE_OPENMP=ON \
  -DUSE_XNNPACK=%{with xnnpack}
%cmake_build

%install
%cmake_install
rm %{buildroot}%{_datadir}/doc/%{name}/LICENSE

%check
%ctest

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
%{_libdir}/libdoppio-core-%{version}.so
%{_libdir}/libdoppio.so.0*

%files devel
%{_includedir}/doppio
%{_libdir}/cmake/doppio
%{_libdir}/libdoppio.so
%{_libdir}/pkgconfig/doppio.pc

%if %{with xnnpack}
%files xnnpack
%{_libdir}/doppio/xnnpack.so
%endif

%if %{with cuda}
%files cuda
%{_libdir}/doppio/cuda.so
%endif

%changelog
* Fri Dec 25 2026 The doppio authors <doppio@example.org> - 0.1.0-1
- Package doppio 0.1.0.
