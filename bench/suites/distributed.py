"""MeshGraphNet's training step on one mesh, in two processes and in one.

Each process has one thread. The single one runs the model as it is written for a whole
graph, as one compiled function. The others run examples/mesh, from saved parts.
"""

import importlib
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from harness import ROOT, Array, Bench, BenchError, check
from tables import Figure, divide, median

SIDE, WIDTH, DEPTH = 409, 64, 4


def load_example() -> dict[str, Any]:
    sys.path.insert(0, str(ROOT / "examples/mesh"))
    return vars(importlib.import_module("train"))


def run_whole(network: Any, heat: Any, geometry: Any, edges: Any) -> Any:
    import torch

    x, e = network.nodes(heat), network.edges(geometry)
    for block in network.blocks:
        e = block.send(x, e, edges)
        total = torch.zeros_like(x).index_add(0, edges[1], e)
        x = x + block.update(torch.cat([x, total], 1))
    return network.head(x)


def serve(pipe: Connection, folder: Path, rank: int, size: int) -> None:
    """Answers each request with a step's loss, its times in ms, and the peak in MB."""
    import sparsegrad.distributed
    import sparsegrad.torch
    import torch
    import torch.distributed as dist

    if size > 1:
        dist.init_process_group(
            "gloo", f"file://{folder}/store", world_size=size, rank=rank
        )
    part = sparsegrad.distributed.load(folder)
    heat, geometry = part.data["heat"], part.data["geometry"]
    torch.manual_seed(0)
    network = load_example()["MeshGraphNet"](WIDTH, DEPTH)
    optimizer = torch.optim.Adam(network.parameters())
    if size > 1:
        compiled = sparsegrad.torch.compile(network, fullgraph=True)
        model = torch.nn.parallel.DistributedDataParallel(compiled)
        predict = partial(model, heat, geometry, part)
    else:
        compiled = sparsegrad.torch.compile(run_whole, fullgraph=True)
        predict = partial(compiled, network, heat, geometry, part.edge_index)
    while pipe.recv():
        wall, processor = time.perf_counter(), time.process_time()
        optimizer.zero_grad()
        loss = part.mean((predict() - heat).square())
        loss.backward()
        optimizer.step()
        times = time.perf_counter() - wall, time.process_time() - processor
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        pipe.send([loss.item(), *(1000 * t for t in times), int(peak) * 1024 / 1e6])


@contextmanager
def start(folder: Path, rank: int, size: int) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, folder, rank, size))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def step(pipes: list[Connection]) -> Array:
    """The largest of each figure."""
    try:
        for pipe in pipes:
            pipe.send(True)
        return np.asarray(np.max([pipe.recv() for pipe in pipes], 0))
    except (EOFError, OSError) as error:
        raise BenchError("a training process failed") from error


def save_parts(folder: Path) -> None:
    import sparsegrad.distributed
    import torch

    example = load_example()
    vertices, faces = example["make_torus"](SIDE)
    count = len(vertices)
    edges = example["list_edges"](faces, count)
    nodes = {"heat": torch.randn(count, 1, generator=torch.manual_seed(0))}
    alone = sparsegrad.distributed.partition(edges, count)
    features = {"geometry": example["measure_edges"](vertices, alone)}
    for size in 1, 2:
        whole = sparsegrad.distributed.split(edges, count, size)
        sparsegrad.distributed.save(whole, folder, nodes=nodes, edges=features)


def run(bench: Bench) -> None:
    table = bench.add_table("distributed", "One mesh in two processes of one thread")
    if bench.against or not bench.wants(table, case := "a million edges"):
        return
    sys.path.insert(0, str(bench.build / "python"))
    os.environ.pop("GLIBC_TUNABLES", None)
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    save_parts(bench.scratch)
    with ExitStack() as stack:
        one, two = (
            [stack.enter_context(start(bench.scratch, k, size)) for k in range(size)]
            for size in (1, 2)
        )
        # The first step compiles, and the second sizes the pools of memory.
        for _ in range(2):
            step(one + two)
        sides = {"one": partial(step, one), "two": partial(step, two)}
        alone, shared = (np.array(r).T for r in bench.alternate(sides).values())
    check("the losses", shared[0], alone[0], 1e-3)
    row = {"two processes": median(shared[1]), "one process": median(alone[1])}
    row["processor ms, each of two"] = median(shared[2])
    row["processor ms, one"] = median(alone[2])
    row["peak MB, each of two"] = Figure(shared[3].max())
    row["peak MB, one"] = Figure(alone[3].max())
    row["vs one process"] = divide(row["one process"], row["two processes"])
    table.rows[case] = row
