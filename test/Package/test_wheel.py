"""The wheels of `make wheel`, in a new environment and in a root of their own."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import HAS_CUDA, ROOT, check_package, install, run

PACKAGES = ROOT / ".cache/clean-root"
# Usage: ENTER ROOT PACKAGES COMMAND...
ENTER = """set -e
root=$1 packages=$2 chroot=$(PATH=$PATH:/usr/sbin command -v chroot)
shift 2
for folder in /dev /proc /sys "$packages"; do
  mkdir -p "$root$folder"
  mount --rbind "$folder" "$root$folder"
done
exec env -i HOME=/tmp USER=test PYTHONPATH=/site "$chroot" "$root" "$@"
"""
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="there is no CUDA Toolkit")


def test_size_and_glibc(wheel, stable_wheel):
    for path in wheel, stable_wheel:
        assert path.stat().st_size <= 45 * 2**20
        assert min(map(int, re.findall(r"manylinux_2_(\d+)", path.name))) <= 28


def test_each_bundled_library_has_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    licences = {Path(name).name for name in names if ".dist-info/licenses/" in name}
    listed = re.findall(r"`(\S+\.txt)`", (ROOT / "licenses/README.md").read_text())
    assert licences == {"LICENSE", "README.md", *listed}
    libraries = set(re.findall(r"/lib([a-z]+)[^/]*\.so\b", " ".join(names)))
    assert libraries <= {"gomp", "hwy", "zstd"}, "add it to licenses/"


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), wheel)


def test_it_installs(examples, python):
    check_package(python, examples)
    code = """from importlib.metadata import entry_points
print(entry_points(group="torch_dynamo_backends")["sparsegrad"].value)"""
    assert run(python, "-c", code) == "sparsegrad.torch:backend\n"


@pytest.mark.parametrize("imports", ["torch, sparsegrad", "sparsegrad, torch"])
def test_it_shares_pytorchs_openmp(python, imports):
    code = f"""
import {imports}
assert sparsegrad.matmul([[1.0] * 300] * 300, [[1.0] * 300] * 300)[0, 0] == 300
print(open("/proc/self/maps").read())"""
    libraries = re.findall(r"/.*/lib[gi]?omp[^/\n]*", run(python, "-c", code))
    assert len(set(libraries)) == 1


def test_a_profile_works_after_an_error(python):
    """The exception passes from one copy of the C++ library to another."""
    code = """
import contextlib, sparsegrad.torch, torch
pick = sparsegrad.torch.compile(lambda x, k: x[k].sin())
with contextlib.suppress(sparsegrad.Error):
    print(pick(torch.ones(3), torch.tensor([7, 1])))
with sparsegrad.torch.profile() as profile:
    pick(torch.ones(3), torch.tensor([2, 1]))
print(bool(profile.lines))"""
    assert run(python, "-c", code) == "True\n"


def test_f16_is_rounded_once(python):
    """Near each tie, where rounding through f32 would go wrong."""
    code = '''
import numpy as np, sparsegrad
narrow = sparsegrad.compile("""
func.func @narrow(%x: tensor<?xf64>) -> tensor<?xf16> {
  %zero = arith.constant 0 : index
  %size = tensor.dim %x, %zero : tensor<?xf64>
  %init = tensor.empty(%size) : tensor<?xf16>
  %y = linalg.map { arith.truncf } ins(%x : tensor<?xf64>) outs(%init : tensor<?xf16>)
  return %y : tensor<?xf16>
}""").narrow
halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
ties = np.append((halves[1:] + halves[:-1]) / 2, [65520, 1e300, 1e-300, np.inf, np.nan])
x = np.outer(ties, [1, 1 - 1e-12, 1 + 1e-12, -1, -1 - 1e-12, -1 + 1e-12]).ravel()
np.testing.assert_array_equal(narrow(x), x.astype(np.float16))
'''
    run(python, "-c", code)


def test_the_cache_tells_builds_apart(examples, wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    cache = tmp_path / "cache"
    variables = {"PYTHONPATH": tmp_path / "site", "SPARSEGRAD_CACHE_DIR": cache}

    def count_entries():
        code = "import sparsegrad; sparsegrad.compile('layer.mlir')"
        run(sys.executable, "-c", code, cwd=examples, env=variables)
        return len(list(cache.glob("llvmcache-*")))

    assert count_entries() == count_entries() == 1
    (module,) = tmp_path.glob("site/sparsegrad/_native.*so")
    notes = run("readelf", "--notes", module)
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
    module.write_bytes(module.read_bytes().replace(build_id, build_id[::-1]))
    assert count_entries() == 2


@pytest.fixture(scope="module")
def root(stable_wheel, tmp_path_factory):
    """Has glibc 2.28, Python 3.12 with PyG, and the wheel: no LLVM and no Toolkit."""
    file = Path(__file__).with_name("environment.yml")
    run(
        ROOT / "scripts/conda-env", file, PACKAGES, env={"CONDA_OVERRIDE_GLIBC": "2.28"}
    )
    folder = tmp_path_factory.mktemp("root")
    (glibc,) = ROOT.glob(".cache/wheel/*/sysroot/lib64")
    shutil.copytree(glibc, folder / "lib64", symlinks=True)
    (folder / "lib").symlink_to("lib64")
    (folder / "tmp").mkdir()
    shutil.copytree(ROOT / "examples/pyg", folder / "examples")
    zipfile.ZipFile(stable_wheel).extractall(folder / "site")
    return folder


def run_inside(root, *words):
    enter = ["unshare", "--map-root-user", "--mount", "sh", "-c", ENTER, "enter"]
    return run(*enter, root, PACKAGES, PACKAGES / "bin/python", *words)


def test_it_trains_in_a_clean_root(root):
    assert run_inside(root, "-c", "import os; print(os.confstr(2))") == "glibc 2.28\n"
    printed = run_inside(root, "/examples/node_classification.py")
    assert float(printed.split()[-1]) > 0.8


@needs_cuda
def test_the_extra_brings_what_a_gpu_needs(root, stable_wheel, tmp_path):
    code = '''
import sparsegrad
program = """func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.erf %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
try:
    print(sparsegrad.compile(program, device="cuda").f([0.0]))
except sparsegrad.Error as error:
    print(error)
'''
    pip = [ROOT / ".cache/wheel/bin/python", "-m", "pip", "install", "--no-compile"]
    run(*pip, "--target", tmp_path, f"{stable_wheel}[cuda]")
    packages, installed = tmp_path / "nvidia/cu13", root / "site/nvidia/cu13"
    installed.mkdir(parents=True)
    assert "nvidia-nvvm" in run_inside(root, "-c", code)
    (packages / "nvvm").rename(installed / "nvvm")
    assert "nvidia-cublas" in run_inside(root, "-c", code)
    (packages / "lib").rename(installed / "lib")
    # The root has no driver, which is all that is missing now.
    assert "driver" in run_inside(root, "-c", code)
