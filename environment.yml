# The dependencies from conda-forge, for systems without Debian's packages:
#   conda env create -f environment.yml && conda activate sparsegrad
name: sparsegrad
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache
  - clang-format=22
  - clang-tools=22
  - cmake>=3.25
  - dlpack
  - fast_float
  - git
  - gmock
  - gtest
  - gxx
  - libboost-devel
  - libhwy
  - libzip
  - lit
  - llvmdev=22
  - make
  - mlir=22
  - ninja
  - python>=3.10
  - zlib
