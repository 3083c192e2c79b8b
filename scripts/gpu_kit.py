"""Prepares what `make gpu-check` cannot make on a machine without LLVM.

Fills build-gpu-kit/ with each program of test/CUDA/Programs as an object file and
its results on the CPU, the programs that Python calls as object files, and the
sources of GoogleTest and nanobind. Packs that folder and the project's files into
build/gpu-check.tar.gz.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parent.parent
KIT = "build-gpu-kit"
MAX_BYTES = 30_000_000
# Each function that Python calls, with the parameters that it differentiates.
LIBRARIES: dict[str, dict[str, list[int]]] = {
    "test/CUDA/Check/calls.mlir": {
        "layer": [0, 1],
        "half_product": [0, 1],
        "pick": [0],
        "squash": [],
        "lower": [],
    },
    "bench/programs/edges.mlir": {
        name: list(range(2, 2 + count))
        for name, count in {
            "gcn": 1,
            "sage_max": 1,
            "gine": 2,
            "gatv2": 3,
            "transformer": 4,
            "res_gated": 3,
            "edge_conv": 5,
            "pna": 3,
        }.items()
    },
}


def prepare_program(tools: Path, source: Path, folder: Path) -> None:
    target = folder / source.stem
    subprocess.run(
        [tools / "sgrad-compile", source, "--device", "cuda", "-o", f"{target}.o"],
        check=True,
    )
    subprocess.run([tools / "sgrad-run", source, "--output-dir", target], check=True)


def prepare_library(
    tools: Path, source: Path, splits: dict[str, list[int]], folder: Path
) -> None:
    target = folder / source.stem
    flags = [
        f"--split={name}:{','.join(map(str, wrt))}"
        for name, wrt in splits.items()
        if wrt
    ]
    flags += ["--device=cuda", "-o", f"{target}.o"]
    subprocess.run([tools / "sgrad-compile", source, *flags], check=True)
    target.with_suffix(".json").write_text(json.dumps(splits))


def pack(kit: Path, archive: Path) -> int:
    """Returns the size of the files before compression."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    with tarfile.open(archive, "w:gz") as tar:
        for name in filter(None, listing.split("\0")):
            tar.add(ROOT / name, f"gpu-check/{name}")
        tar.add(kit, f"gpu-check/{KIT}")
        return sum(member.size for member in tar.getmembers())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder of sgrad-compile")
    parser.add_argument(
        "--googletest", type=Path, default="/usr/src/googletest", help="its source"
    )
    options = parser.parse_args()
    if not (options.googletest / "CMakeLists.txt").is_file():
        sys.exit(f"error: no GoogleTest source in {options.googletest}")

    kit = ROOT / KIT
    shutil.rmtree(kit, ignore_errors=True)
    shutil.copytree(options.googletest, kit / "googletest")
    shutil.copytree(Path(nanobind.__file__).parent, kit / "nanobind")
    (kit / "libraries").mkdir()
    for name, splits in LIBRARIES.items():
        prepare_library(options.tools, ROOT / name, splits, kit / "libraries")
    (kit / "programs").mkdir()
    for source in sorted((ROOT / "test/CUDA/Programs").glob("*.mlir")):
        prepare_program(options.tools, source, kit / "programs")

    archive = ROOT / "build/gpu-check.tar.gz"
    size = pack(kit, archive)
    if size >= MAX_BYTES:
        sys.exit(f"error: {archive} holds {size} bytes; the limit is {MAX_BYTES}")
    print(f"Unpack {archive} ({size / 1e6:.1f} MB) beside a GPU, and `make gpu-check`")


if __name__ == "__main__":
    main()
