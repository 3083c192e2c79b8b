# The toolchain of scripts/wheel. The sysroot sets the oldest glibc that a wheel
# runs on, and Python is the oldest whose stable ABI nanobind can use.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-64=14
  - pip
  - python=3.12
  - sysroot_linux-64=2.28
  - zlib
  - zstd
