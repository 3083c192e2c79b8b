"""Usage: small_calls.py BUILD PROGRAM

Prints, as JSON, the microseconds that each kind of Python call of a 4x4 sparse
product takes with a build's package. One process can load only one build.
"""

import json
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from harness import check, random_array


def main(build: Path, program: Path) -> None:
    sys.path.insert(0, str(build / "python"))
    import sparsegrad

    small = sparsegrad.compile(program).small
    matrix = scipy.sparse.csr_array(np.eye(4, dtype=np.float32))
    graph, x = sparsegrad.Pattern(matrix).with_values(matrix.data), random_array(4, 4)
    tensor, leaf = torch.tensor(x), torch.tensor(x, requires_grad=True)
    calls: dict[str, Callable[[], Any]] = {
        "NumPy, with a Pattern": lambda: small(graph, x),
        "NumPy, with a SciPy array": lambda: small(matrix, x),
        "PyTorch": lambda: small(graph, tensor),
        "PyTorch, recorded by autograd": lambda: small(graph, leaf),
    }
    times = {}
    for case, call in calls.items():
        check(case, call().tolist(), x)
        times[case] = 2000 * statistics.median(timeit.repeat(call, number=500))
    print(json.dumps(times))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
