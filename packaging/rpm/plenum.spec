# `rpmbuild -tb` on the archive from `make dist` builds this from source. `make rpm` defines `built` instead.
%{!?plenum_version: %global plenum_version 0.1.0}
%{!?api_version: %global api_version 1.8.0}
# The release profile has no debugging information to split off.
%global debug_package %{nil}
%global __provides_exclude_from ^%{_libdir}/plenum/
# Every package requires the library's, which holds these.
%global notices %{_datadir}/licenses/libucc1-plenum/THIRD-PARTY-NOTICES
%define same_build %{?_isa} = %{version}-%{release}

Name:           plenum
Version:        %{plenum_version}
Release:        1%{?dist}
Summary:        Collective communication library with the UCC interface
License:        BSD-3-Clause
%{?homepage:URL: %{homepage}}
Source0:        plenum-%{version}.tar.gz
BuildRequires:  cargo >= 1.89, gcc, make

%description
Plenum runs allreduce, broadcast and the other collectives for MPI, OpenSHMEM
and machine-learning programs.

%package -n libucc1-plenum
Summary:        Collective communication library with the UCC interface
Provides:       ucc = %{api_version}
Conflicts:      ucc
Recommends:     plenum-tl-ucp%{same_build}
%description -n libucc1-plenum
Plenum's libucc.so.1, which works within one host by itself, and the MPI layer
libplenum_mpi.so.

%package devel
Summary:        Development files of Plenum
Requires:       libucc1-plenum%{same_build}
Provides:       ucc-devel = %{api_version}
Conflicts:      ucc-devel
%description devel
The UCC headers, with files for pkg-config and CMake.

%package tools
Summary:        Tools of Plenum
Requires:       libucc1-plenum%{same_build}
%description tools
The programs plenum, ucc_perftest and ucc_info, and a modulefile that turns
the MPI layer on.

%package tl-ucp
Summary:        Network transport of Plenum
Requires:       libucc1-plenum%{same_build}
Requires:       libucp.so.0()(64bit)
Conflicts:      ucx < 1.13
%description tl-ucp
This plug-in runs collectives between hosts, over UCX.

%package tl-cuda
Summary:        GPU transport of Plenum
Requires:       libucc1-plenum%{same_build}
Recommends:     libcuda.so.1()(64bit)
%description tl-cuda
This plug-in runs collectives on buffers in NVIDIA GPUs.

%package tl-nccl
Summary:        NCCL transport of Plenum
Requires:       plenum-tl-cuda%{same_build}
Recommends:     libnccl.so.2()(64bit)
%description tl-nccl
This plug-in hands collectives on GPU buffers to NCCL.

%prep
%setup -q

%build
make CARGO_FLAGS=--frozen BUILT='%{?built}'

%install
make install BUILT='%{?built}%{!?built:target/release}' DESTDIR='%{buildroot}' PREFIX=%{_prefix} LIBDIR=%{_libdir}
make notices NOTICES='%{buildroot}%{notices}'
find '%{buildroot}' -type f -executable ! -name fork-agent -exec strip --strip-unneeded {} +

%post -n libucc1-plenum -p /sbin/ldconfig
%postun -n libucc1-plenum -p /sbin/ldconfig

%files -n libucc1-plenum
%license LICENSE
%license %{notices}
%{_libdir}/libucc.so.1
%{_libdir}/libplenum_mpi.so
%dir %{_libdir}/plenum

%files devel
%{_includedir}/ucc
%{_libdir}/libucc.so
%{_libdir}/pkgconfig/ucc.pc
%{_libdir}/cmake/ucc

%files tools
%{_bindir}/*
%{_mandir}/man1/*
%{_datadir}/modulefiles/plenum-mpi
%{_datadir}/plenum
%{_datadir}/bash-completion/completions/*
%{_datadir}/fish/vendor_completions.d/*
%{_datadir}/zsh/site-functions/*

%files tl-ucp
%{_libdir}/plenum/libplenum_tl_ucp.so

%files tl-cuda
%{_libdir}/plenum/libplenum_tl_cuda.so

%files tl-nccl
%{_libdir}/plenum/libplenum_tl_nccl.so
