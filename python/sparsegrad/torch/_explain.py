"""Shows what became of a model, and where its time goes, by line of Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .. import _native
from ._backend import call_afresh
from ._division import Compilation, compile_captured
from ._unseen import Witness


def _drop_column(site: str) -> str:
    return site.rpartition(":")[0] or site


@dataclass(repr=False)
class Explanation:
    """Each list has a line of text for each finding."""

    num_functions: int
    num_ops: int
    fused: list[str]
    stored: list[str]
    # What runs in PyTorch because we cannot compile it, or Dynamo did not hand it over.
    fallbacks: list[str]
    # What belongs in PyTorch: views, sizes, and the calls around compiled code.
    left: list[str]
    breaks: list[str]

    def __repr__(self) -> str:
        lines = [
            f"Compiled ops: {self.num_ops}",
            f"Compiled functions: {self.num_functions}",
        ]
        sections = {
            "Fused": self.fused,
            "Stored for each edge": self.stored,
            "Left to PyTorch": self.fallbacks,
            "Around compiled code, in PyTorch": self.left,
            "Dynamo ended a graph": self.breaks,
        }
        for title, findings in sections.items():
            lines += [f"{title}:" + ("" if findings else " nothing")]
            lines += [f"  {finding}" for finding in dict.fromkeys(findings)]
        return "\n".join(lines)


def explain(model: Any, /, *args: Any, **named: Any) -> Explanation:
    """Calls `model` once, and says what was fused and what fell back to PyTorch. If
    autograd records the call, that covers the backward pass too."""
    compilation = Compilation()
    backend = partial(compile_captured, compilation=compilation)
    with Witness() as witness:
        call_afresh(model, backend, False, *args, **named)
    remarks: dict[bool, list[str]] = {True: [], False: []}
    for callee in (part.callee for part in compilation.parts):
        wrt = callee.splits[0] if callee.splits else None
        derivative = wrt and _native.Derivative(callee.name, wrt, True, ())
        for site, is_fused, message in _native.list_remarks(
            callee.program.source.decode(), derivative or None
        ):
            remarks[is_fused].append(f"{_drop_column(site)}: {message}")
    return Explanation(
        len(compilation.parts),
        sum(part.num_ops for part in compilation.parts),
        remarks[True],
        remarks[False],
        list(map(str, [*compilation.fallbacks, *witness.seen])),
        *(
            [f"{file}:{line}: {text}" for (file, line), text in findings]
            for findings in (compilation.left, compilation.breaks)
        ),
    )


@dataclass(repr=False)
class Profile:
    """What compiled code has cost. A gradient counts for the line of its op."""

    # For each call and site: seconds, bytes allocated, and kernels.
    costs: list[tuple[str, float, int, int]] = field(default_factory=list)

    @property
    def lines(self) -> dict[str, tuple[float, int, int]]:
        """The totals by `file:line`, the slowest first."""
        totals: dict[str, tuple[float, int, int]] = {}
        for site, seconds, size, kernels in self.costs:
            before = totals.get(line := _drop_column(site), (0, 0, 0))
            totals[line] = before[0] + seconds, before[1] + size, before[2] + kernels
        return dict(sorted(totals.items(), key=lambda item: -item[1][0]))

    def __repr__(self) -> str:
        rows = [
            f"{1000 * seconds:12.3f} {size:16} {kernels:8}  {line}"
            for line, (seconds, size, kernels) in self.lines.items()
        ]
        return "\n".join(["   time (ms)  allocated bytes  kernels  line", *rows])


# The profiles that are open. The innermost one records.
_open: list[Profile] = []


@contextmanager
def profile() -> Iterator[Profile]:
    """Times the compiled code that any thread runs meanwhile."""
    _open.append(own := Profile())
    _native.record_costs(own.costs)
    try:
        yield own
    finally:
        _open[:] = [other for other in _open if other is not own]
        _native.record_costs(_open[-1].costs if _open else None)
