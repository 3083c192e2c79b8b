"""Usage: op_reference.py RECORDS.json PAGE.md

Writes the op reference from the ops' TableGen records, as `llvm-tblgen --dump-json`
gives them, and from the examples that the op table's rows provide.
"""

import importlib
import json
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "include/SparseGrad/Dialect"

INTRODUCTION = """\
# Ops

<!-- Generated from include/SparseGrad/Dialect/Ops/*.td; build the target sgrad-docs. -->

Every op is written `%r = sgrad.NAME %a, %b {{attributes}} : (types) -> types`.
[The language](language.md) has the types and the rules that all ops share.

{index}

## Reading an entry

**Operands** are tensors of f32 or f64, either sparse or dense, unless the entry says
otherwise. A hybrid tensor is a sparse one whose entries each hold a dense block.

**Attributes** that list integers, such as `dims` or `stride`, are written
`array<i64: 2, 1>`. For a window, one element serves every spatial dimension. A negative
dimension counts from the end, and a reduction is written `#sgrad.reduction<sum>`.

**The gradient** says what each operand receives in the backward pass. In it, g is the
cotangent, the gradient that arrives for the result, and y is the result unless an operand
has that name. A loss with the reduction `mean` first divides g as it divided the loss. A
sparse operand receives its gradient at its own entries only. [Gradients](../guide/gradients.md)
has the general rules.

**An example** shows the op alone, and each is run by the tests. To run one yourself, put
it in a function that takes its operands and returns its results, and define the
encodings that it names:

```mlir
{encodings}```
"""

# Shorter words for the summaries of type constraints.
KINDS = {
    "tensor of f32 or f64": "",
    "dense tensor of f32 or f64": "dense",
    "sparse tensor of f32 or f64": "sparse",
    "dense tensor of i32 or i64": "dense, i32 or i64",
    "tensor of floats or integers": "floats or integers",
    "dense tensor of floats or integers": "dense, floats or integers",
    "1-bit signless integer": "i1",
    "32-bit signless integer": "i32",
    "64-bit signless integer": "i64",
}

Record = dict[str, Any]


@dataclass
class Op:
    name: str
    record: Record
    # The constraint of each, by name.
    operands: dict[str, Record]
    attributes: dict[str, Record]
    results: dict[str, Record]


def read_ops(path: Path) -> list[Op]:
    """The public ops, in the order of their definitions within each file."""
    records = json.loads(path.read_text())

    def resolve(dag: Record) -> dict[str, Record]:
        return {name: records[value["def"]] for value, name in dag["args"]}

    ops = []
    for record in (records[key] for key in records["!instanceof"]["Sgrad_Documented"]):
        if not record["summary"].startswith("Internal"):
            arguments = resolve(record["arguments"])
            attributes = {
                n: r for n, r in arguments.items() if "Attr" in r["!superclasses"]
            }
            operands = {n: r for n, r in arguments.items() if n not in attributes}
            results = resolve(record["results"])
            ops.append(Op(record["opName"], record, operands, attributes, results))
    return sorted(ops, key=lambda op: int(op.record["!locs"][0].split(":")[-1]))


def read_topics() -> dict[str, str]:
    """The title of each family's file, by its name."""
    topics = {}
    for name in re.findall(r'Ops/(\w+\.td)"', (SOURCES / "Ops.td").read_text()):
        first_line = (SOURCES / "Ops" / name).read_text().splitlines()[0]
        topics[name] = first_line.split(" - ")[1].split(" -")[0]
    return topics


def reflow(text: str) -> str:
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", text))
    return "\n\n".join(
        textwrap.fill(part, 100, break_on_hyphens=False) for part in paragraphs if part
    )


def format_values(values: dict[str, Record]) -> str:
    parts = []
    for name, constraint in values.items():
        kind = constraint["summary"].removeprefix("variadic of ")
        for summary, short in KINDS.items():
            if kind == summary or (summary[0].isdigit() and summary in kind):
                kind = kind.replace(summary, short)
        counts = {"Optional": "optional", "Variadic": "any number"}
        notes = [
            kind,
            *(v for k, v in counts.items() if k in constraint["!superclasses"]),
        ]
        note = "; ".join(note for note in notes if note not in ("", name))
        parts.append(f"`{name}` ({note})" if note else f"`{name}`")
    return ", ".join(parts)


def format_attributes(op: Op) -> str:
    meanings = {name: text for text, name in op.record["meanings"]["args"]}
    lines = ["| Attribute | Default | Meaning |", "|---|---|---|"]
    for name, constraint in op.attributes.items():
        if name not in meanings:
            sys.exit(f"error: the `meanings` of sgrad.{op.name} lack ${name}")
        meaning, _, default = meanings[name].partition("; by default ")
        if value := constraint["defaultValue"]:
            default = f"`{value.removeprefix('Reduction::').lower()}`"
        default = default or ("none" if constraint["isOptional"] else "required")
        lines.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(lines)


def format_op(op: Op, example: str) -> str:
    record = op.record
    if "Sgrad_RuleOp" in record["!superclasses"] and not record["gradient"]:
        sys.exit(f"error: sgrad.{op.name} needs a `gradient`")
    facts = [f"**Operands:** {format_values(op.operands)}"]
    if len(op.results) > 1 or "results" in op.results:
        facts.append(f"**Results:** {format_values(op.results)}")
    gradient = record["gradient"].rstrip().removesuffix(".") or "It has none"
    if record.get("savesResult") and not record["savesOperands"]:
        gradient += ". The backward pass keeps the result and not the operand"
    facts.append(f"**Gradient:** {gradient}.")
    parts = [
        f"### `sgrad.{op.name}`",
        reflow(f"{record['summary']}. {record['description']}"),
        "\n".join(reflow(f"- {fact}").replace("\n", "\n  ") for fact in facts),
        format_attributes(op) if op.attributes else "",
        f"```mlir\n{example}```",
    ]
    return "\n\n".join(filter(None, parts))


def format_page(ops: list[Op]) -> str:
    # The tests are not type-checked, so they are imported out of mypy's sight.
    sys.path.insert(0, str(ROOT / "test/Integration/Support"))
    examples = importlib.import_module("op_examples")
    index, sections = ["| Topic | Ops |", "|---|---|"], []
    for file, title in read_topics().items():
        family = [op for op in ops if op.record["!locs"][0].startswith(file)]
        links = ", ".join(f"[{op.name}](#sgrad{op.name})" for op in family)
        index.append(f"| {title} | {links} |")
        sections.append(f"## {title}")
        for op in family:
            example = examples.make_example(op.name, [*op.operands], [*op.results])
            sections.append(format_op(op, example.text))
    head = INTRODUCTION.format(index="\n".join(index), encodings=examples.PREAMBLE)
    return "\n".join([head, "\n\n".join(sections), ""])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(format_page(read_ops(Path(sys.argv[1]))))
