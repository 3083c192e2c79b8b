# Each target installs what is missing, builds what it needs and goes on.
#
#   make run [DATA=DIR] [SEED=n]   train a graph convolutional network
#   make gat [DATA=DIR] [SEED=n]   train a graph attention network
#   make unet [DATA=FILE]          train a sparse U-Net on a point cloud
#   make test                      run all tests
#   make bench [DATA=DIR] [ARGS=]  time SparseGrad beside its peers
#   make gpu-kit                   pack what gpu-check needs for another machine
#   make gpu-check                 test and time the CUDA device on a GPU
#   make lint, make format         check or mend the code's style
#   make tidy [FILES=regex]        run clang-tidy alone
#   make sanitize                  run the tests under ASan and UBSan
#   make races                     run the tests of threads under TSan
#   make fuzz [SECONDS=n]          fuzz the tensor file readers
#   make install [PREFIX=DIR]      install libraries, headers and tools
#   make wheel                     leave a self-contained Python wheel in dist/
#
# PYTHON names an interpreter to use in place of the project's own .venv.

.PHONY: gpu-kit gpu-check
.PHONY: build run gat unet cg test bench lint format tidy sanitize races fuzz install wheel clean
.NOTPARALLEL:

WITH := scripts/with-deps
JOBS := $(shell nproc)
SECONDS := 600
PREFIX := /usr/local

# A variable's text as one word of the shell.
quoted = '$(subst ','\'',$(value $(1)))'
option = $(if $(value $(2)),$(1)=$(call quoted,$(2)))
unexport DATA SEED FILES PREFIX SECONDS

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

# The Python package is built for the peers' interpreter.
bench:
	@scripts/conda-env bench/environment.yml .cache/peers
	@PYTHON=$(CURDIR)/.cache/peers/bin/python $(WITH) build scripts/build default \
	  sgrad-run SparseGradPython
	@scripts/conda-env bench/environment-paddle.yml .cache/paddle
	@scripts/conda-env bench/environment-dgl.yml .cache/dgl
	.cache/peers/bin/python bench/run.py $(call option,--data,DATA) $(ARGS)

gpu-kit:
	@$(WITH) test scripts/build default sgrad-compile sgrad-run
	@$(WITH) test sh -c 'exec "$$PYTHON" scripts/gpu_kit.py build/bin'

# This one installs nothing: a machine with a GPU may have no network.
gpu-check:
	@"$${PYTHON:-python3}" scripts/gpu_check.py

lint:
	@$(WITH) lint scripts/lint check
	@$(MAKE) --no-print-directory tidy

format:
	@$(WITH) lint scripts/lint fix

# clang-tidy reads the headers that the build generates.
tidy: build
	@$(WITH) lint .venv/bin/python scripts/tidy.py build $(call quoted,FILES)

sanitize:
	@$(WITH) test scripts/build sanitize
	@$(WITH) test ctest --preset sanitize --parallel $(JOBS)

races:
	@$(WITH) test scripts/build thread sgrad-cpu-tests
	build-thread/bin/sgrad-cpu-tests --gtest_filter='Threads*'

fuzz:
	@$(WITH) fuzz scripts/build fuzz sgrad-fuzz-files
	@$(WITH) fuzz .venv/bin/python test/IO/fuzz.py build-fuzz $(SECONDS)

install: build
	@$(WITH) build cmake --install build --prefix $(call quoted,PREFIX)

wheel:
	@$(WITH) wheel scripts/wheel

clean:
	rm -rf build build-*
