# All that the clean root of test_wheel.py holds, besides glibc and the wheel.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - pytorch_geometric
  - scipy
