"""Runs each example of docs/reference/ops.md as the page shows it, on its row's operands."""

import re

import pytest
from harness import ROOT, Run, assert_same, run
from op_examples import make_example

PAGE = (ROOT / "docs/reference/ops.md").read_text()
ENCODINGS, *EXAMPLES = re.findall(
    r"^```mlir\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL
)
INTRODUCTION, *ENTRIES = PAGE.split("\n### ")
NAMES = [re.match(r"`sgrad\.(\w+)`", entry)[1] for entry in ENTRIES]


def list_names(entry, label):
    found = re.search(rf"^- \*\*{label}:\*\*(.*?)^- ", entry, re.MULTILINE | re.DOTALL)
    return re.findall(r"`(\w+)`", found[1]) if found else ["result"]


@pytest.mark.parametrize(
    ("op", "entry", "text"), list(zip(NAMES, ENTRIES, EXAMPLES, strict=True)), ids=NAMES
)
def test_example(op, entry, text, tmp_path):
    example = make_example(
        op, list_names(entry, "Operands"), list_names(entry, "Results")
    )
    assert text == example.text
    parameters = ", ".join(f"{name}: {x.type()}" for name, x in example.inputs.items())
    types = ", ".join(example.returned.values())
    returned = f"{', '.join(example.returned)} : {types}" if types else ""
    path = tmp_path / "example.mlir"
    path.write_text(
        f"{ENCODINGS}{example.functions}func.func @main({parameters}) -> ({types}) {{\n"
        f"{example.ops}return {returned}\n}}"
    )
    actual = run(path, example.inputs.values())
    expected = {f"result{i}": y for i, y in enumerate(example.expected)}
    assert_same(actual, Run(0, "", "", expected), 2e-5 if "f32" in types else 1e-11)
    assert actual.stdout == example.printed
