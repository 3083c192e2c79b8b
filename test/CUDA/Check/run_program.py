"""Compiles a program for both devices, and compares the results of its `main`."""

import argparse
import ctypes
from pathlib import Path

import numpy as np
import sparsegrad

# Relative to an array's largest magnitude. That of f16 is two roundings.
TOLERANCE = {"float16": 2e-3, "float32": 2e-4, "float64": 1e-10}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program", type=Path)
parser.add_argument("--harness", help="the library that stands in for a GPU")
options = parser.parse_args()
if options.harness:
    ctypes.CDLL(options.harness, ctypes.RTLD_GLOBAL)


def run(device):
    results = sparsegrad.compile(options.program, device=device).main()
    return results if isinstance(results, tuple) else (results,)


largest = 0.0
for index, (expected, found, again) in enumerate(
    zip(run("cpu"), run("cuda"), run("cuda"), strict=True)
):
    assert found.shape == expected.shape, f"result {index} has another shape"
    assert found.tobytes() == again.tobytes(), f"result {index} does not repeat"
    difference = np.abs(np.float64(found) - expected).max() / np.abs(expected).max()
    assert difference <= TOLERANCE[expected.dtype.name], (
        f"result {index} is off by {difference:.1e}"
    )
    largest = max(largest, difference)
print(f"within {largest:.0e} of the CPU")
