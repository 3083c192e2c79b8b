# PyG's extensions are built against an older PyTorch than the other peers.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pyg-lib=0.4.0=cpu*
  - pytorch=2.7.1=cpu_mkl*
  - pytorch_cluster=1.6.3
  - pytorch_geometric=2.7
  - scipy
