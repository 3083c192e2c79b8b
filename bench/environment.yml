# The peers that `make bench` times. The product needs none of them.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - mkl=2025.3
  - nanobind>=2.4,<3
  - numpy
  - pytorch-cpu=2.10
  - pytorch_geometric=2.7
  - scipy
  - pip
  - pip:
      - pymetis>=2025.2
      - spconv==2.3.8
      - vesin
