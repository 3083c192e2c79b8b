name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # There is no nvcc here, so the CUDA kernels run only under the host harness.
    container:
      image: debian:12
      # The wheel's test makes a root of its own.
      options: --privileged
    timeout-minutes: 180
    env:
      CCACHE_DIR: ${{ github.workspace }}/.cache/ccache
      SGRAD_BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
      IS_FULL: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - uses: actions/cache@v4
        with:
          path: .cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - if: env.IS_FULL == 'false'
        run: .ci/run
      - if: env.IS_FULL == 'true'
        uses: mamba-org/setup-micromamba@v2
      - if: env.IS_FULL == 'true'
        run: make test-all
