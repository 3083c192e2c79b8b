"""A·X in f16 and bf16, beside SparseGrad's own f32."""

from functools import partial

import inputs
from harness import PROGRAMS, Bench, check, random_array
from tables import Table, divide, median

from suites.products import MAX_WORK

WIDTH = 256
# Of the operands and of the result, against the largest value.
ROUNDINGS = {"f32": 0.0, "bf16": 3 * 2.0**-8, "f16": 3 * 2.0**-11}


def compare(bench: Bench, table: Table, case: str, files: list[object]) -> None:
    text = (PROGRAMS / "products.mlir").read_text()
    calls = {
        element: bench.call(text.replace("f32", element), files, entry="product")
        for element in ROUNDINGS
    }
    exact, sides = bench.run(calls["f32"]).outputs["result0"], {}
    for element, call in calls.items():
        first = bench.run(call)
        check(element, first.outputs["result0"], exact, ROUNDINGS[element])
        sides[element] = bench.program_side(call, first)
    row = {name: median(times) for name, times in bench.alternate(sides).items()}
    table.rows[case] = row | {
        f"{half} vs f32": divide(row["f32"], row[half]) for half in ("bf16", "f16")
    }


def run(bench: Bench) -> None:
    table = bench.add_table("halves", f"A·X at width {WIDTH} in half precision")
    bench.settles = True
    loaders = inputs.matrices(bench)
    loaders["power-law-2M"] = partial(inputs.power_law_graph, 2_000_000)
    for name, load in loaders.items():
        if bench.wants(table, name) and (matrix := load()).nnz * WIDTH <= MAX_WORK:
            x = random_array(matrix.shape[1], WIDTH)
            # So that the sums stay in the range of f16.
            matrix = matrix / abs(matrix).max()
            compare(bench, table, name, [bench.save("a", matrix), bench.save("x", x)])
