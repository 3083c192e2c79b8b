"""Rehearses `make gpu-check` from its archive, with the host harness as the GPU."""

import shutil
import sys
from itertools import pairwise

import pytest
from support import BUILD, HAS_CUDA, ROOT, run


@pytest.mark.skipif(not HAS_CUDA, reason="there is no CUDA Toolkit")
def test_rehearsal(wheel, tmp_path):
    # This interpreter may be too old for the stable ABI.
    shutil.copy(wheel, tmp_path)
    run(sys.executable, ROOT / "scripts/gpu_kit.py", tmp_path)
    run("tar", "xf", ROOT / "build/gpu-check.tar.gz", cwd=tmp_path)
    kit = tmp_path / "gpu-check"
    options = f"ARGS=--rehearse '{BUILD}' --seconds 3000"
    run("make", "gpu-check", options, cwd=kit, env={"PYTHON": sys.executable})

    table = (kit / "build-gpu-check/results.txt").read_text()
    assert "NOT FINISHED" not in table
    # The checks of one stage run at the same time, and end in any order.
    stages = ["kernel tests", "program "], ["backend, ", "random models"], ["step of"]
    for earlier, later in pairwise(stages):
        ends = [table.rindex(f"\n{row}") for row in earlier]
        assert max(ends) < min(table.index(f"\n{row}") for row in later)
