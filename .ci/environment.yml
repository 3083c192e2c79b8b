# requirements.txt, PyG, and PyTorch without its gigabytes of CUDA libraries.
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
  - pytorch_geometric
  - scikit-build-core
  - scipy
