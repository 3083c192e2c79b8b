"""The example of each op in docs/reference/ops.md, made from its first row in the op table.

docs/op_reference.py prints them, and test_op_reference.py runs them.
"""

import textwrap
from dataclasses import dataclass

import numpy as np
import oracle
from harness import Scalar, Tensor, encoding, tensor_type
from op_table import (
    ROWS,
    ROWS_WITHOUT_GRADIENT,
    RULEBOOK,
    SEARCHES,
    D,
    Result,
    format_attrs,
    with_rulebook,
)

ALIASES = {
    "#CSR": encoding("csr", 2, 2),
    "#CSC": encoding("csc", 2, 2),
    "#COO": encoding("coo", 2, 2),
    "#BatchCSR": encoding("csr", 3, 3),
    "#HybridCSR": encoding("csr", 2, 3),
    "#HybridCSC": encoding("csc", 2, 3),
    "#HybridCOO": encoding("coo", 2, 3),
    "#Voxels": encoding("coo", 4, 5),
}
PREAMBLE = "".join(f"{name} = {text}\n" for name, text in ALIASES.items())
WIDTH = 100


@dataclass
class Example:
    # What the page shows: functions, if the op calls any, and then ops.
    ops: str
    # Names and values, and names and types.
    inputs: dict
    returned: dict
    expected: list
    functions: str = ""
    printed: str = ""

    @property
    def text(self):
        return self.functions + self.ops


def shorten(kind):
    for name, text in ALIASES.items():
        kind = kind.replace(text, name)
    return kind


def write_op(op, attrs, operands, results):
    """`operands` and `results` give each name's type."""
    words = [", ".join(results), "=", f"sgrad.{op}", ", ".join(operands)]
    head = " ".join(words)
    takes = shorten(f"({', '.join(operands.values())})")
    gives = shorten(", ".join(results.values()))
    parts = [format_attrs(attrs)] if attrs else []
    parts += [f": {takes}", f"-> ({gives})" if len(results) > 1 else f"-> {gives}"]
    lines = [head]
    for part in parts:
        if len(lines[-1]) + len(part) < WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(f"    {part}")
    return "\n".join(lines) + "\n"


def name_operands(names, count):
    """The last name may be variadic: %sizes0, %sizes1."""
    if count <= len(names):
        return [f"%{name}" for name in names[:count]]
    extra = range(count - len(names) + 1)
    return [f"%{name}" for name in (*names[:-1], *(f"{names[-1]}{i}" for i in extra))]


def from_row(row, operand_names, result_names):
    expected = oracle.evaluate(row)
    types = row.result_types()
    # Static sizes show what the op does, unless operands or data give the dynamic ones.
    if "sizes" not in operand_names and row.op not in SEARCHES:
        for i, (result, y) in enumerate(zip(row.results, expected, strict=False)):
            if isinstance(result, Result):
                layout = (result.layout, result.sparse_rank)
                types[i] = tensor_type(y.data.shape, result.element or "f64", *layout)
    results = dict(zip(name_operands(result_names, len(types)), types, strict=True))
    given = [n for n in operand_names if n != "rulebook"] or operand_names
    names = name_operands(given, len(row.operands))
    ops = ""
    if row.prelude:
        names[0] = "%fine"
    inputs = dict(zip(names, row.operands, strict=True))
    operands = {name: x.type() for name, x in inputs.items()}
    if row.prelude:
        fine, pooled = operands.pop("%fine"), Result((None,) * 5, "coo", 4).type("f64")
        made = {"%x": pooled, "%rulebook": RULEBOOK}
        ops = write_op(*row.prelude, {"%fine": fine}, made)
        listed = with_rulebook(names, "%x", "%rulebook")
        operands = {name: (operands | made)[name] for name in listed}
    indices = [f"{n} = {x.value}" for n, x in inputs.items() if x.type() == "index"]
    if indices:
        ops += f"// With {', '.join(indices)}.\n"
    ops += write_op(row.op, row.attrs, operands, results)
    returned = {name: kind for name, kind in results.items() if kind != RULEBOOK}
    return Example(ops, inputs, returned, expected)


def make_program_examples():
    """These ops have no row, since they call a function or give no result."""
    x, g = D(4), D(4)
    vector = "tensor<4xf64>"
    functions = {
        name: textwrap.dedent(f"""\
            func.func private @{name}(%x: {vector}) -> {kind} {{
              %y = sgrad.{op} %x : ({vector}) -> {kind}
              return %y : {kind}
            }}
            """)
        for name, op, kind in (
            ("loss", "mean", "tensor<f64>"),
            ("layer", "square", vector),
        )
    }
    return {
        "value_and_grad": Example(
            "%loss, %dx = sgrad.value_and_grad @loss(%x) {wrt = array<i64: 0>}\n"
            f"    : ({vector}) -> (tensor<f64>, {vector})\n",
            {"%x": x},
            {"%loss": "tensor<f64>", "%dx": vector},
            [Tensor(x.data.mean()), Tensor(np.full(4, 0.25))],
            functions["loss"],
        ),
        "vjp": Example(
            "%y, %dx = sgrad.vjp @layer(%x), %g {wrt = array<i64: 0>}\n"
            f"    : ({vector}, {vector}) -> ({vector}, {vector})\n",
            {"%x": x, "%g": g},
            {"%y": vector, "%dx": vector},
            [Tensor(x.data**2), Tensor(2 * x.data * g.data)],
            functions["layer"],
        ),
        "jvp": Example(
            "%y, %dy = sgrad.jvp @layer(%x), %dx {wrt = array<i64: 0>}\n"
            f"    : ({vector}, {vector}) -> ({vector}, {vector})\n",
            {"%x": x, "%dx": g},
            {"%y": vector, "%dy": vector},
            [Tensor(x.data**2), Tensor(2 * x.data * g.data)],
            functions["layer"],
        ),
        "print": Example(
            'sgrad.print %epoch, %loss {format = "epoch {}: loss {}"} : (i64, f64) -> ()\n',
            {"%epoch": Scalar("i64", 3), "%loss": Scalar("f64", 0.25)},
            {},
            [],
            printed="epoch 3: loss 0.25\n",
        ),
    }


def make_example(op, operand_names, result_names):
    for row in ROWS_WITHOUT_GRADIENT + ROWS:
        if row.op == op:
            return from_row(row, operand_names, result_names)
    examples = make_program_examples()
    assert op in examples, f"sgrad.{op} needs a row in op_table.py"
    return examples[op]
