# PaddlePaddle deadlocks beside the OpenMP runtime of the other peers.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - libgomp
  - pip
  - pip:
      - paddlepaddle==3.3.1
