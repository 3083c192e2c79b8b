"""Times the sparse products on a GPU beside cuSPARSE and PyTorch.

Prints a line of JSON for each matrix, width and product; `make gpu-check` makes
a table of them. Fails if any two results disagree.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor

WIDTHS = (16, 64, 256)
TOLERANCE = 1e-4


def make_patterns(size: int) -> Iterator[tuple[str, int, Tensor, Tensor]]:
    """Names, sizes, rows and columns; the entries may repeat."""
    torch.manual_seed(0)

    def draw(count: int, limit: int, skew: float = 1) -> Tensor:
        uniform = torch.rand(count, dtype=torch.float64)
        return torch.randperm(limit)[(uniform**skew * limit).long()]

    yield "power law", size, draw(32 * size, size, 3), draw(32 * size, size, 3)
    yield "short rows", size, draw(8 * size, size), draw(8 * size, size)
    few = size // 8
    yield "long rows", few, draw(384 * few, few, 1.5), draw(384 * few, few, 1.5)
    side = round(size ** (1 / 3))
    steps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)
    shifts = (steps * torch.tensor([side * side, side, 1])).sum(1)
    rows = torch.arange(size).repeat_interleave(len(shifts))
    yield "27-point mesh", size, rows, (rows + shifts.repeat(size)) % size


def make_operand(shape: tuple[int, ...], salt: int) -> Tensor:
    positions = torch.arange(math.prod(shape))
    return (positions.mul_(salt).remainder_(257).add_(1) / 256).reshape(shape)


def get_checksum(result: Tensor) -> float:
    weights = torch.arange(result.numel()).remainder_(13).add_(1)
    return float((result.flatten() * weights).sum(dtype=torch.float64))


def save_matrix(prefix: Path, size: int, keys: Tensor, values: Tensor) -> Tensor:
    """Writes the matrix whose row-major positions are `keys`, and returns it."""
    keys, order = keys.sort()
    rows = keys // size
    parts = {
        "offsets": torch.searchsorted(rows, torch.arange(size + 1)).int(),
        "rows": rows.int(),
        "columns": (keys % size).int(),
        "values": values[order],
    }
    for name, part in parts.items():
        part.cpu().numpy().tofile(f"{prefix}.{name}")
    return torch.sparse_csr_tensor(
        parts["offsets"], parts["columns"], parts["values"], (size, size)
    )


def make_matrices(
    folder: Path, size: int, rows: Tensor, columns: Tensor
) -> tuple[Tensor, Tensor]:
    """A matrix and its transpose."""
    keys = torch.unique(rows * size + columns)
    values = make_operand((len(keys),), 5)
    mirrored = keys % size * size + keys // size
    return (
        save_matrix(folder / "matrix", size, keys, values),
        save_matrix(folder / "transposed", size, mirrored, values),
    )


def make_products(
    matrix: Tensor, transposed: Tensor, width: int
) -> dict[str, Callable[[], list[Tensor]]]:
    """PyTorch's kernels, without autograd and with a ready transpose."""
    x = make_operand((matrix.shape[0], width), 31)
    cotangent = make_operand((matrix.shape[0], width), 17)

    def sample() -> Tensor:
        return torch.sparse.sampled_addmm(matrix, cotangent, x.T, beta=0).values()

    def train() -> list[Tensor]:
        matrix @ x
        return [transposed @ cotangent, sample()]

    return {
        "spmm": lambda: [matrix @ x],
        "training": train,
        "masked_matmul": lambda: [sample()],
    }


def measure(work: Callable[[], object]) -> float:
    """The median of up to 21 calls within 100 ms."""
    times: list[float] = []
    while len(times) < 21 and sum(times) < 100:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        work()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop))
    return statistics.median(times)


def compare(tool: Path, name: str, size: int, rows: Tensor, columns: Tensor) -> None:
    with tempfile.TemporaryDirectory() as folder:
        matrix, transposed = make_matrices(Path(folder), size, rows, columns)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        output = subprocess.check_output([tool, folder, *map(str, WIDTHS)], text=True)
    for line in output.splitlines():
        row = json.loads(line)
        work = make_products(matrix, transposed, row["width"])[row["product"]]
        checksum = sum(map(get_checksum, work()))
        if not math.isclose(checksum, row.pop("checksum"), rel_tol=TOLERANCE):
            sys.exit(f"error: PyTorch disagrees on {name}: {line}")
        row.update(matrix=name, entries=len(matrix.values()), torch_ms=measure(work))
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path, help="the path of sgrad-cuda-bench")
    parser.add_argument("--rows", type=int, default=1 << 20)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no CUDA device")
    warnings.filterwarnings("ignore", message="Sparse")
    torch.set_default_device("cuda")
    for pattern in make_patterns(options.rows):
        compare(options.tool, *pattern)


if __name__ == "__main__":
    main()
