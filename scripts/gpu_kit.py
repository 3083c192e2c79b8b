"""Packs what `make gpu-check` needs on a machine without LLVM or a network.

Fills build-gpu-kit/ with a wheel and GoogleTest's source, and packs that folder and
the project's files into build/gpu-check.tar.gz.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / "build-gpu-kit"
ARCHIVE = ROOT / "build/gpu-check.tar.gz"
MAX_MIB = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "wheels", type=Path, help="a folder; its newest wheel is packed"
    )
    parser.add_argument(
        "--googletest", type=Path, default="/usr/src/googletest", help="its source"
    )
    options = parser.parse_args()
    if not (options.googletest / "CMakeLists.txt").is_file():
        sys.exit(f"error: no GoogleTest source in {options.googletest}")
    if not (wheels := list(options.wheels.glob("sparsegrad-*.whl"))):
        sys.exit(f"error: no wheel in {options.wheels}; run `make wheel`")

    shutil.rmtree(KIT, ignore_errors=True)
    shutil.copytree(options.googletest, KIT / "googletest")
    shutil.copy(max(wheels, key=lambda wheel: wheel.stat().st_mtime), KIT)

    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tarfile.open(ARCHIVE, "w:gz") as tar:
        for name in *filter(None, listing.split("\0")), KIT.name:
            tar.add(ROOT / name, f"gpu-check/{name}")
    size = ARCHIVE.stat().st_size / 2**20
    if size >= MAX_MIB:
        sys.exit(f"error: {ARCHIVE} has {size:.0f} MiB; the limit is {MAX_MIB}")
    print(f"Unpack {ARCHIVE} ({size:.0f} MiB) beside a GPU, and `make gpu-check`")


if __name__ == "__main__":
    main()
