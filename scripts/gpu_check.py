"""Tests and times the kernels and the wheel on a GPU, and prints a table.

Needs nvcc, CMake, pytest, SciPy, PyTorch, PyTorch Geometric, and the folder that
`make gpu-kit` fills.
"""

import argparse
import re
import shutil
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import gpu_timings as timings
from gpu_steps import BUILD, CORES, PACKAGE, ROOT, Check, CheckError, Command, Steps

try:
    import torch
except ImportError as error:
    sys.exit(f"error: {sys.executable} lacks {error.name}; name another in PYTHON")

KIT = ROOT / "build-gpu-kit"
KERNEL_TESTS = BUILD / "bin/sgrad-cuda-tests"
BACKEND_TESTS = "test_backend.py", "test_backend_ops.py", "test_pyg.py::test_layer"
MODELS = "GCN", "SAGE", "GIN", "GAT"
MODELS_A_PROCESS = 8
# These two can leave out the libraries' kernels. The others must see every write.
OWN_KERNELS = ["--kernel-name", "kns=sgrad"]
SANITIZERS = {
    "memcheck": [],
    "racecheck": OWN_KERNELS,
    "synccheck": OWN_KERNELS,
    "initcheck": [],
}


class Kit(Steps):
    """In a rehearsal, `harness` is a build folder. Its harness runs the kernels, and
    PyTorch's tensors stay on the CPU."""

    def __init__(self, output: Path, seconds: float, harness: Path | None) -> None:
        super().__init__(output, seconds)
        self.harness = harness
        self.device = f"--device={'cpu' if harness else 'cuda'}"
        self.size = ["--nodes=500"] if harness else []

    def python(self, script: str, *words: str) -> Command:
        return [sys.executable, ROOT / script, *words]

    def unpack(self, name: str) -> str:
        """The machine need not have pip."""
        if not (wheel := next(KIT.glob("*.whl"), None)):
            raise CheckError(f"{KIT} is missing: `make gpu-kit` where LLVM is at hand")
        shutil.rmtree(PACKAGE, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(PACKAGE)
        self.run(name, [sys.executable, "-c", "import sparsegrad"], 0.1)
        return wheel.name

    def build(self, name: str) -> str:
        start = time.monotonic()
        major, minor = (9, 0) if self.harness else torch.cuda.get_device_capability()
        flags = [f"-DSGRAD_GPU_KIT={KIT}", f"-DCMAKE_CUDA_ARCHITECTURES={major}{minor}"]
        self.run("configure", ["cmake", "-S", ROOT, "-B", BUILD, *flags], 0.1)
        self.run(name, ["cmake", "--build", BUILD, "--parallel", str(CORES)], 0.5)
        return f"in {time.monotonic() - start:.0f} s"

    def test_kernels(self, sanitizer: Command, name: str) -> str:
        tests = self.harness / "bin/sgrad-simt-tests" if self.harness else KERNEL_TESTS
        output = self.run(name, [*sanitizer, tests], 0.3 if sanitizer else 0.2)
        return " ".join(re.findall(r"PASSED +] (\d+ tests)", output))

    def test_program(self, path: Path, name: str) -> str:
        command = self.python("test/CUDA/Check/run_program.py", str(path))
        if not self.harness:
            return self.run(name, command, 0.1).strip()
        # The harness needs this build's runtime, which a wheel does not export.
        command = [
            *command,
            "--harness",
            self.harness / "lib/libSparseGradSIMT.so",
        ]
        return self.run(
            name, command, 0.1, PYTHONPATH=str(self.harness / "python")
        ).strip()

    def test_with_torch(self, check: str, name: str) -> str:
        self.run(name, self.python("test/CUDA/Check/with_torch.py", check), 0.15)
        return ""

    def pytest(self, tests: str, name: str, **variables: str) -> str:
        command = [sys.executable, "-m", "pytest", "-v", f"test/Python/{tests}"]
        # Where Inductor compiles beside them, idle threads must not spin.
        variables["OMP_WAIT_POLICY"] = "passive"
        output = self.run(name, [*command, self.device], 0.3, **variables)
        return output.splitlines()[-1].strip("= ")

    def time_models(self, *models: str) -> Command:
        return self.python("bench/cuda/models.py", self.device, *self.size, *models)

    def test_model(self, model: str, name: str) -> str:
        """This also fills both compilers' caches, so that the timing is quick."""
        self.run(name, self.time_models(model), 0.3)
        return "eager mode and Inductor agree"

    def check_kernels(self, is_built: bool) -> None:
        checks: dict[str, Check] = {}
        if is_built:
            checks["kernel tests"] = partial(self.test_kernels, [])
        for path in sorted(ROOT.glob("test/CUDA/Programs/*.mlir")):
            checks[f"program {path.stem}"] = partial(self.test_program, path)
        self.attempt_all(checks)

    def check_backend(self) -> None:
        checks: dict[str, Check] = {
            f"backend, {tests}": partial(self.pytest, tests) for tests in BACKEND_TESTS
        }
        for first in range(0, MODELS_A_PROCESS * CORES // 2, MODELS_A_PROCESS):
            checks[f"random models from seed {first}"] = partial(
                self.pytest,
                "test_random_models.py",
                SGRAD_FIRST=str(first),
                SGRAD_PROGRAMS=str(MODELS_A_PROCESS),
            )
        for model in MODELS:
            checks[f"gradients of {model}"] = partial(self.test_model, model)
        self.attempt_all(checks)

    def check_package(self, name: str) -> str:
        checks = self.run(
            name, self.python("test/CUDA/Check/with_torch.py"), 0.1
        ).split()
        if self.harness:
            self.show("Python package", "NOT RUN", "it needs PyTorch's CUDA tensors")
        else:
            self.attempt_all(
                {f"Python, {one}": partial(self.test_with_torch, one) for one in checks}
            )
        return f"{len(checks)} checks"

    def time(self, is_built: bool) -> None:
        """Each timing has the GPU to itself."""
        edges = self.python("bench/cuda/edges.py", self.device, *self.size)
        suites = {
            "models": (self.time_models(), timings.read_model),
            "message passing": (edges, timings.read_edges),
        }
        if is_built and not self.harness:
            tool = str(BUILD / "bin/sgrad-cuda-bench")
            suites |= {
                "layers": (
                    [BUILD / "bin/sgrad-cuda-layers", "1000"],
                    timings.read_layer,
                ),
                "products": (
                    self.python("bench/cuda/products.py", tool),
                    timings.read_product,
                ),
            }
        for name, (command, read) in suites.items():
            self.attempt(
                f"timing of {name}",
                partial(timings.tabulate, self, command, 0.25, read),
            )

    def sanitize(self) -> None:
        if self.harness or not (tool := shutil.which("compute-sanitizer")):
            self.show("sanitizers", "NOT RUN", "they need compute-sanitizer and a GPU")
            return
        # Some tests ask for more memory than there is.
        command = [tool, "--error-exitcode=1", "--report-api-errors=no"]
        self.attempt_all(
            {
                f"kernel tests, {name}": partial(
                    self.test_kernels, [*command, f"--tool={name}", *flags]
                )
                for name, flags in SANITIZERS.items()
            }
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=BUILD, help="for the results")
    # Half a minute is left of the nine that the whole check may take.
    parser.add_argument("--seconds", type=float, default=510, help="the time limit")
    parser.add_argument(
        "--rehearse",
        type=lambda text: Path(text).resolve(),
        metavar="BUILD",
        help="go without a GPU, on the harness of that build folder",
    )
    options, start = parser.parse_args(), time.monotonic()
    if not options.rehearse and not torch.cuda.is_available():
        sys.exit("error: gpu-check needs an NVIDIA GPU, and PyTorch finds none")

    kit = Kit(options.output, options.seconds, options.rehearse)
    gpu = "no GPU: a rehearsal" if options.rehearse else torch.cuda.get_device_name()
    kit.show(gpu, "", f"PyTorch {torch.__version__}, {CORES} cores")
    if not kit.attempt("wheel", kit.unpack):
        sys.exit(1)
    # The wheel has its own kernels, so much can go on without this build.
    is_built = kit.attempt("build", kit.build)
    kit.check_kernels(is_built)
    kit.attempt("list of the Python package's checks", kit.check_package)
    kit.check_backend()
    kit.time(is_built)
    if is_built:
        kit.sanitize()
    print(f"Done in {time.monotonic() - start:.0f} s; the table is in {kit.table}")
    sys.exit(kit.has_failed)


if __name__ == "__main__":
    main()
