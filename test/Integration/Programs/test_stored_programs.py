"""The programs stored with each version must still give what they gave then.

A folder of test/Compatibility holds a module as text and as bytecode. Each line of
its results.jsonl is one call, recorded with the release that wrote the module: the
function, its inputs and cotangents, and what it returned and printed.
"""

import json
import re

import numpy as np
import pytest
from harness import ROOT, Run, Tensor, assert_same, run

CALLS = [
    pytest.param(path.parent, call, id=f"{path.parent.name}-{call['entry']}")
    for path in sorted(ROOT.glob("test/Compatibility/*/results.jsonl"))
    for call in map(json.loads, path.read_text().splitlines())
]


def decode(value):
    """A literal, or a tensor. A sparse one lists its blocks' row-major positions."""
    if not isinstance(value, dict):
        return value
    shape, values = value["shape"], np.array(value["values"], value["dtype"])
    if "stored" not in value:
        return Tensor(values.reshape(shape))
    data = np.zeros(shape, values.dtype)
    mask = np.zeros(shape[: value["sparse_rank"]], bool)
    mask.flat[value["stored"]] = True
    data[mask] = values.reshape(data[mask].shape)
    return Tensor(data, "coo", mask)


@pytest.mark.parametrize("file", ["ops.txt", "ops.mlirbc"])
@pytest.mark.parametrize(("folder", "call"), CALLS)
def test_call(folder, call, file):
    actual = run(
        folder / file,
        list(map(decode, call["inputs"])),
        f"--entry={call['entry']}",
        wrt=call["wrt"],
        cotangents=list(map(decode, call["cotangents"])),
    )
    outputs = {name: decode(value) for name, value in call["outputs"].items()}
    # Results are stored to ten digits.
    assert_same(actual, Run(0, "", "", outputs), 1e-9)
    assert actual.stdout == call["printed"]


def test_every_public_function_is_called():
    for text in ROOT.glob("test/Compatibility/*/ops.txt"):
        called = [c.values[1] for c in CALLS if c.values[0] == text.parent]
        assert len(called) == text.read_text().count("func.func @")


def test_every_public_op_is_stored():
    reference = (ROOT / "docs/reference/ops.md").read_text()
    stored = "".join(
        path.read_text() for path in ROOT.glob("test/Compatibility/*/ops.txt")
    )
    documented = set(re.findall(r"^### `(sgrad\.\w+)`", reference, re.MULTILINE))
    assert documented and not documented - set(re.findall(r"sgrad\.\w+", stored))
