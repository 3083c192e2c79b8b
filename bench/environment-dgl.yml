# DGL is built against an older PyTorch than the other peers.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - dgl=2.3.0=py311*
  - pytorch=2.3.1=cpu_mkl*
  - tensorflow=*=cpu*
  - torchdata<0.8
