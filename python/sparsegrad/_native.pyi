from typing import Any

# The layout, the element type, the whole type and the `sgrad.name`.
_Type = tuple[str, str, str, str | None]

# Arrays come back as NumPy's with `to_host`, and otherwise as DLPack capsules.

class Error(RuntimeError): ...

class TorchAllocator:
    def __init__(self, library: str, device_type: str, /) -> None: ...

class Lent:
    """In place of a capsule: an array at the start of a tensor of bytes."""

    tensor: Any
    """An `AtenTensorHandle`, which must be taken over exactly once."""
    element: str
    shape: list[int]

class Device:
    externals: dict[str, Any]
    """Each takes a list of arguments, the types of its parameters and of its
    results, and `gpu`, and gives a list of results."""

    def __init__(
        self,
        cuda: bool,
        threads: int,
        memory_limit: int,
        stream: int,
        gpu: int,
        tf32: bool,
        late_checks: bool,
        allocator: TorchAllocator | None,
        /,
    ) -> None:
        """A `gpu` of -1 is the current one."""
    @property
    def gpu(self) -> int:
        """-1 for the CPU."""
    def keep_work_on(self, other: Device, /) -> None:
        """Its calls then share their kept work with those of `other`."""
    def make_seed_placeholder(self, word: Any, /) -> int:
        """During a capture: a seed that stands for the i64 in `word` at each replay."""
    def synchronize(self) -> None: ...
    @property
    def peak_bytes(self) -> int: ...

class Handle:
    """A saved value that is no array."""

class Rulebook:
    """Like a plan, it crosses a call in a pair with an array, which is empty."""

class Plan:
    @staticmethod
    def from_coordinates(
        device: Device, shape: tuple[int, ...], indices: Any, /
    ) -> Plan: ...
    @staticmethod
    def from_offsets(
        device: Device, shape: tuple[int, ...], offsets: Any, columns: Any, /
    ) -> Plan: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def gpu(self) -> int: ...
    def on(self, device: Device, /) -> Plan:
        """The same plan, whose methods work in the stream of `device`."""
    @property
    def is_canonical(self) -> bool: ...
    @property
    def num_listed(self) -> int: ...
    @property
    def num_stored(self) -> int: ...
    def merged(self) -> Plan:
        """The same pattern, listed as it is stored."""
    def indices(self, to_host: bool, /) -> Any: ...
    def offsets(self, to_host: bool, /) -> Any: ...
    def positions(self, to_host: bool, /) -> Any: ...
    def read(self, source: Plan, values: Any, /) -> Any:
        """The `values` of `source` at this plan's entries, or zeros."""

class Function:
    @property
    def parameters(self) -> list[_Type]: ...
    @property
    def results(self) -> list[_Type]: ...
    def call(
        self,
        device: Device,
        arguments: list[Any],
        num_results: int,
        to_host: bool,
        donated: tuple[int, ...],
        /,
        stamps: tuple[int, ...] = (),
        is_steady: bool = False,
    ) -> list[Any]: ...

class Reused:
    argument: int
    shape: list[int]

class Derivative:
    def __init__(
        self,
        function: str,
        wrt: tuple[int, ...],
        split: bool,
        results: tuple[int, ...],
        /,
    ) -> None: ...

class Engine:
    @staticmethod
    def compile(
        source: bytes,
        name: str,
        cuda: bool,
        optimize: bool,
        check_finite: bool,
        derivative: Derivative | None,
        /,
    ) -> Engine:
        """With a `derivative`, compiles only the functions that it adds."""
    @property
    def names(self) -> list[str]: ...
    def lookup(self, name: str, /) -> Function: ...

def build_pullback(
    source: bytes, name: str, derivative: Derivative, /
) -> tuple[bytes, str]:
    """A program and its function, as in SparseGrad/JIT/Frameworks.h."""

def infer_result_sizes(
    source: bytes, name: str, function: str, /
) -> list[tuple[list[str], list[str]]]:
    """The formulas for each result's pattern and values, as in the same header."""

class Value:
    @property
    def shape(self) -> list[int | None] | None:
        """None for a scalar, and for a dynamic size."""
    @property
    def element(self) -> str: ...

class Builder:
    """Builds one function. Types are given as MLIR spells them."""

    def __init__(self, name: str, /) -> None: ...
    def set_location(self, file: str, line: int, /) -> None: ...
    def parameter(self, type: str, name: str, keep: bool, /) -> Value: ...
    def constant(self, type: str, numbers: list[Any], /) -> Value: ...
    def op(
        self,
        name: str,
        operands: list[Value],
        attributes: dict[str, Any],
        type: str | None,
        /,
    ) -> list[Value]:
        """Without a `type`, the results' are inferred."""
    def call(
        self, source: bytes, file: str, function: str, operands: list[Value], /
    ) -> list[Value]:
        """Links the program `source`, and converts `operands` to its parameters."""
    def gradients(
        self, outputs: list[Value], cotangents: list[Value], inputs: list[Value], /
    ) -> list[Value]:
        """Those of the distinct values `inputs`, by `sgrad.vjp`."""
    def finish(
        self, results: list[Value], names: list[str], with_locations: bool, /
    ) -> bytes:
        """The module's text. A result has no `sgrad.name` if its name is empty."""

def list_remarks(
    source: str, derivative: Derivative | None, /
) -> list[tuple[str, bool, str]]:
    """The site of each, whether something was fused there, and the message."""

def record_costs(sink: list[tuple[str, float, int, int]] | None, /) -> None:
    """Has calls append each site with its seconds, bytes and kernels. The caller
    keeps `sink` alive."""

def sample_neighbors(
    device: Device,
    types: list[tuple[str, Any]],
    relations: list[tuple[str, int, int, Any, Any, Any, Any, list[int]]],
    seeds: list[tuple[int, Any, Any]],
    replace: bool,
    disjoint: bool,
    latest: bool,
    random_seed: int,
    /,
) -> tuple[list[tuple[Any, list[int]]], list[tuple[Any, Any, Any, list[int]]]]:
    """Each tuple has the fields of a struct in the runtime's Sampling.h."""

def walk_randomly(
    device: Device,
    offsets: Any,
    neighbors: Any,
    starts: Any,
    length: int,
    p: float,
    q: float,
    wants_edges: bool,
    random_seed: int,
    /,
) -> tuple[Any, Any]: ...
