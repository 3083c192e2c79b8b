"""Graphs from points, for the arrays of NumPy and of PyTorch."""

import sys
from typing import Any

import numpy as np

from ._arrays import get_float_element, is_torch
from ._ops import run_text

_NO_LIMIT = 2**63 - 1
_EDGES, _LIST = "tensor<2x?xi64>", "tensor<?xi64>"


def knn(x: Any, y: Any, k: int, batch_x: Any = None, batch_y: Any = None) -> Any:
    """The `k` nearest rows of `x` [N, D], for each row of `y` [M, D].

    Each column of the result [2, E] has a row of `y` and then a row of `x`. They are
    sorted by the row of `y` and then by distance, and a tie goes to the lower index.
    The sorted batch vectors name each row's example, within which it is searched.
    """
    return _search("knn", x, y, [(k, "index")], batch_x, batch_y, "")


def radius(
    x: Any,
    y: Any,
    r: float,
    batch_x: Any = None,
    batch_y: Any = None,
    max_num_neighbors: int | None = None,
    *,
    loop: bool = True,
) -> Any:
    """As `knn`, for the rows of `x` that are nearer than `r`, in their own order.

    Each row of `y` keeps its `max_num_neighbors` nearest. Without `loop`, row i of `y`
    does not find row i of `x`.
    """
    limit = _NO_LIMIT if max_num_neighbors is None else max_num_neighbors
    options = "" if loop else "{loop = false}"
    numbers = [(r, "f64"), (limit, "index")]
    return _search("radius", x, y, numbers, batch_x, batch_y, options)


def neighbor_list(
    positions: Any, cutoff: float, cell: Any = None, pbc: Any = None, batch: Any = None
) -> tuple[Any, Any]:
    """The pairs of atoms nearer than `cutoff`, as `edges` [2, E] and `shifts` [E, 3].

    The edge (i, j) has the vector `positions[j] + shifts[e] @ cell - positions[i]`, and
    both directions are listed. `cell` has the lattice vectors as rows: [3, 3] for all
    examples, or [B, 3, 3]. `pbc` says which of them repeat, by default all. It is one
    flag, three, or [B, 3].
    """
    positions = _as_points(positions)
    if cell is None:
        if pbc is not None and _as_array(pbc, positions).any():
            raise ValueError("a periodic neighbour list needs a cell")
        cell, pbc = np.zeros((3, 3)), False
    cell = _as_array(cell, positions)
    if cell.ndim not in (2, 3) or cell.shape[-1] != 3 or cell.shape[-2] % 3:
        raise ValueError(f"cell must be [3, 3] or [B, 3, 3], not {list(cell.shape)}")
    cell = cell.reshape(-1, 3, 3)
    flags = _as_array(True if pbc is None else pbc, positions) != 0
    flags = flags.reshape(-1, 1, 3) if flags.ndim else flags
    broadcast = (
        sys.modules["torch"].broadcast_tensors
        if is_torch(cell)
        else np.broadcast_arrays
    )
    cell, flags = broadcast(cell, flags)
    kind = f"tensor<?x3x{_get_element(positions)}>"
    operands = [
        (positions, kind),
        (cutoff, "f64"),
        (cell, f"tensor<?x3x3x{_get_element(cell)}>"),
        (flags[:, 0], "tensor<?x3xi1>"),
        *_list_batches(batch),
    ]
    edges, shifts = _run("neighbor_list", operands, [_EDGES, kind], "")
    return edges, shifts


def farthest_points(
    x: Any, ratio: float, batch: Any = None, random_start: bool = False
) -> Any:
    """The indices of `ceil(ratio * n)` of each example's n rows of `x` [N, D].

    Each is the farthest from those before it. An example starts at its first row, or at
    one that the generator of `x`'s framework draws.
    """
    x = _as_points(x)
    if is_torch(x):
        torch = sys.modules["torch"]
        make = torch.rand if random_start else torch.zeros
        priorities = make(x.shape[0], device=x.device)
    else:
        priorities = (np.random.rand if random_start else np.zeros)(len(x))
    element = _get_element(x)
    # Half types have too few numbers to draw among.
    element = element if element == "f64" else "f32"
    operands = [
        (x, f"tensor<?x?x{element}>"),
        (priorities, f"tensor<?x{element}>"),
        (ratio, "f64"),
        *_list_batches(batch),
    ]
    return _run("farthest_points", operands, [_LIST], "")


def _as_array(value: Any, like: Any) -> Any:
    """In the framework of `like`."""
    if not is_torch(like):
        return np.asarray(value)
    value = value.detach() if is_torch(value) else np.array(value)
    return sys.modules["torch"].as_tensor(value, device=like.device)


def _as_points(x: Any) -> Any:
    """A vector holds points on a line."""
    x = x.detach() if is_torch(x) else np.asarray(x)
    return x[:, None] if x.ndim == 1 else x


def _get_element(array: Any) -> str:
    """Integers are exact in f64."""
    return get_float_element(array.dtype) if "float" in str(array.dtype) else "f64"


def _list_batches(*batches: Any) -> list[tuple[Any, str]]:
    return [(batch, _LIST) for batch in batches if batch is not None]


def _search(
    op: str,
    x: Any,
    y: Any,
    numbers: list[tuple[Any, str]],
    batch_x: Any,
    batch_y: Any,
    options: str,
) -> Any:
    if (batch_x is None) != (batch_y is None):
        raise ValueError(f"{op} needs both batch_x and batch_y, or neither")
    x, y = _as_points(x), _as_points(y)
    element, other = _get_element(x), _get_element(y)
    kind = f"tensor<?x?x{element if element == other else 'f64'}>"
    operands = [(x, kind), (y, kind), *numbers, *_list_batches(batch_x, batch_y)]
    return _run(op, operands, [_EDGES], options)


def _run(
    op: str, operands: list[tuple[Any, str]], results: list[str], options: str
) -> Any:
    """`operands` are the arguments, each with its type."""
    arguments = tuple(argument for argument, _ in operands)
    types = [kind for _, kind in operands]
    parameters = ", ".join([f"%{i}: {kind}" for i, kind in enumerate(types)])
    names = ", ".join([f"%{i}" for i in range(len(types))])
    outputs = ", ".join([f"%result{i}" for i in range(len(results))])
    gives = ", ".join(results)
    text = f"""func.func @{op}({parameters}) -> ({gives}) {{
      {outputs} = sgrad.{op} {names} {options} : ({", ".join(types)}) -> ({gives})
      return {outputs} : {gives}
    }}"""
    cuda = any(is_torch(argument) and argument.is_cuda for argument in arguments)
    return run_text(text, op, cuda, arguments)
