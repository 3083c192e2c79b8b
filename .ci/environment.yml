# requirements.txt, and PyTorch without its gigabytes of CUDA libraries.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nanobind>=2.4,<3
  - numpy
  - pip
  - pytest
  - python=3.11
  - pytorch-cpu
  - scikit-build-core
  - scipy
