"""Usage: cluster.py POINTS.npy THREADS knn K | radius R LIMIT

Prints the time of torch_cluster's search in ms, and its number of edges.
"""

import statistics
import sys
import time

import numpy as np
import torch
import torch_cluster


def main() -> None:
    path, threads, op, *words = sys.argv[1:]
    torch.set_num_threads(int(threads))
    x = torch.from_numpy(np.load(path))
    options = {"k": int(words[0])} if op == "knn" else {"r": float(words[0])}
    if op == "radius":
        options["max_num_neighbors"] = int(words[1])
    times = []
    for _ in range(3):
        start = time.perf_counter()
        edges = getattr(torch_cluster, op)(x, x, num_workers=int(threads), **options)
        times.append(1000 * (time.perf_counter() - start))
    print(statistics.median(times), edges.size(1))


if __name__ == "__main__":
    main()
