"""Usage: dgl_edges.py FILE.npz LAYER

Times one of the layers that DGL fuses, forward and backward on a new graph, in a
process of its own. It prints the median of five warm calls in ms, and saves the
forward result as FILE.npy.
"""

import os
import statistics
import sys
import time
from typing import Any

os.environ["DGLBACKEND"] = "pytorch"

import dgl
import numpy as np
import torch


def gcn(graph: Any, x: Any) -> Any:
    scale = (1.0 + graph.in_degrees()).rsqrt().unsqueeze(1)
    return dgl.ops.copy_u_sum(graph, x * scale) * scale


def sage_max(graph: Any, x: Any) -> Any:
    y = dgl.ops.copy_u_max(graph, x)
    return y.masked_fill(y.isinf(), 0)


def main(path: str, layer: str) -> None:
    given = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    x, function = given["x"].requires_grad_(), {"gcn": gcn, "sage_max": sage_max}[layer]
    times = []
    for _ in range(6):
        start = time.perf_counter()
        y = function(dgl.graph((given["source"], given["target"]), num_nodes=len(x)), x)
        torch.autograd.grad(y, x, given["cotangent"])
        times.append(1000 * (time.perf_counter() - start))
    np.save(path.removesuffix(".npz"), y.detach().numpy())
    print(statistics.median(times[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
