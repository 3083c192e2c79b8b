import os
import site
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["SGRAD_BIN"]).parent
HAS_CUDA = (BUILD / "lib/libSparseGradCUDA.so").exists()
VERSION = os.environ["SGRAD_VERSION"]
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}


def run(*command, env=None, **options):
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | (env or {}),
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_stands_alone(folder):
    """Nothing in it may lead back to the checkout or the build tree."""
    for path in folder.rglob("*"):
        if path.suffix == ".cmake":
            text = path.read_text().replace(str(ROOT / ".cache"), "")
            assert str(ROOT) not in text and str(BUILD) not in text, path
        elif path.suffix == ".so" or path.parent.name == "bin":
            paths = run("readelf", "--dynamic", path)
            assert str(BUILD) not in paths and str(ROOT / "build") not in paths, path


def install(folder, source, **options):
    """The Python of a new environment, after `pip install source` in it."""
    venv.create(folder, symlinks=True, with_pip=True)
    python = folder / "bin/python"
    # It borrows this interpreter's NumPy, SciPy and PyTorch.
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "bin/pip", "install", source, **options)
    return python


def check_package(python, examples):
    (package,) = python.parents[1].glob("lib/python*/site-packages/sparsegrad")
    assert_stands_alone(package)
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert (package / "lib/libSparseGradCUDA.so").exists() or not HAS_CUDA
    assert (package.parent / f"sparsegrad-{VERSION}.dist-info").exists()
    code = """
import scipy.sparse, sparsegrad
a = scipy.sparse.csr_array([[1, 2], [0, 3]])
print(sparsegrad.__version__)
print(sparsegrad.compile("layer.mlir").layer(a, [[1, 0], [0, 1]], [[5], [-1]]).tolist())
"""
    assert run(python, "-c", code, cwd=examples) == f"{VERSION}\n[[3.0], [0.0]]\n"
