# Each target installs what is missing, builds what it needs and goes on.
#
#   make run [DATA=DIR] [SEED=n]   train a graph convolutional network
#   make gat [DATA=DIR] [SEED=n]   train a graph attention network
#   make unet [DATA=FILE]          train a sparse U-Net on a point cloud
#   make test                      run the tests, PyTorch's included
#   make test-pytorch              run those on the oldest and the newest PyTorch
#   make test-all                  add packaging, every PyG layer, and the peers
#   make soak [FIRST=seed]         run thousands of random programs
#   make bench [DATA=DIR] [ARGS=]  time SparseGrad beside its peers
#   make gpu-kit                   pack what gpu-check needs for another machine
#   make gpu-check [ARGS=]         test and time the CUDA device on a GPU
#   make lint, make format         check or mend the code's style
#   make tidy [FILES=regex]        run clang-tidy alone
#   make tidy BASE=commit          run it on what has changed since then
#   make sanitize                  run the tests under ASan and UBSan
#   make races                     run the tests of threads under TSan
#   make fuzz [SECONDS=n]          fuzz the tensor file readers
#   make install [PREFIX=DIR]      install libraries, headers and tools
#   make wheel                     leave portable Python wheels in dist/
#
# PYTHON names an interpreter to use in place of the project's own .venv.

.PHONY: build run gat unet cg test test-pytorch test-all soak bench gpu-kit gpu-check
.PHONY: lint format tidy sanitize races fuzz install wheel clean
.NOTPARALLEL:

WITH := scripts/with-deps
JOBS := $(shell nproc)
FIRST := 10000
SECONDS := 600
PREFIX := /usr/local

# A variable's text as one word of the shell.
quoted = '$(subst ','\'',$(value $(1)))'
option = $(if $(value $(2)),$(1)=$(call quoted,$(2)))
unexport BASE DATA SEED FILES FIRST PREFIX SECONDS

# Runs an example's train.py.
define train
@$(WITH) build scripts/build default sgrad-run
@$(WITH) build sh -c 'exec "$$PYTHON" "$$@"' python examples/$(1)/train.py \
  --tool build/bin/sgrad-run $(2) \
  $(call option,--data,DATA) $(call option,--seed,SEED)
endef

build:
	@$(WITH) build scripts/build default

run:
	$(call train,gcn)

gat:
	$(call train,gcn,--model examples/gat/model.mlir)

unet:
	$(call train,unet)

cg:
	$(call train,cg)

test: build
	@$(WITH) test ctest --preset default --parallel $(JOBS)

test-pytorch: build
	@$(WITH) build ctest --preset versions --parallel $(JOBS)

test-all: build
	@$(WITH) test,peers ctest --preset all --parallel $(JOBS)

soak: build
	@$(WITH) test scripts/soak $(call quoted,FIRST)

# The Python package is built for the peers' interpreter.
bench:
	@scripts/conda-env bench/environment.yml .cache/peers
	@PYTHON=$(CURDIR)/.cache/peers/bin/python $(WITH) build scripts/build default \
	  sgrad-run SparseGradPython
	@scripts/conda-env bench/environment-paddle.yml .cache/paddle
	@scripts/conda-env bench/environment-dgl.yml .cache/dgl
	@scripts/conda-env bench/environment-pyg-lib.yml .cache/pyg-lib
	.cache/peers/bin/python bench/run.py $(call option,--data,DATA) $(ARGS)

gpu-kit: wheel
	@$(WITH) wheel .venv/bin/python scripts/gpu_kit.py dist/abi3

# This one installs nothing: a machine with a GPU may have no network.
gpu-check:
	@"$${PYTHON:-python3}" scripts/gpu_check.py $(ARGS)

lint:
	@$(WITH) lint scripts/lint check
	@$(MAKE) --no-print-directory tidy

format:
	@$(WITH) lint scripts/lint fix

# clang-tidy reads the headers that the build generates.
tidy: build
	@$(WITH) lint .venv/bin/python scripts/tidy.py build $(call quoted,FILES) \
	  $(call option,--base,BASE)

sanitize:
	@$(WITH) test scripts/build sanitize
	@$(WITH) test ctest --preset sanitize --parallel $(JOBS)

races:
	@$(WITH) build scripts/build thread sgrad-cpu-tests
	build-thread/bin/sgrad-cpu-tests --gtest_filter='Threads*'

fuzz:
	@$(WITH) fuzz scripts/build fuzz sgrad-fuzz-files
	@$(WITH) fuzz .venv/bin/python test/IO/fuzz.py build-fuzz $(SECONDS)

install:
	@$(WITH) build scripts/build release
	@$(WITH) build cmake --install build-release --prefix $(call quoted,PREFIX)

wheel:
	@$(WITH) wheel scripts/wheel

clean:
	rm -rf build build-*
