"""Copies the results that run.py saved into the manual, its chart and the README.

Each goes between the lines `<!-- bench: NAME -->` and `<!-- end -->`, where NAME is a
table's key, or `summary`. A table without new results stays as it is, so the summary is
computed from the manual's tables.
"""

import argparse
import json
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import chart
from tables import AS_IT_COMES, Table, format_lines

ROOT = Path(__file__).resolve().parent.parent
MANUAL = ROOT / "docs/benchmarks"
CASES = MANUAL / "cases.md"
BLOCK = re.compile(r"(<!-- bench: (\S+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


@dataclass
class Line:
    """A line of the summary: a column of ratios, over the cases that match."""

    work: str
    peer: str
    table: str
    column: str = "vs best"
    cases: str = ""

    def select(self, blocks: dict[str, str], column: str = "") -> list[float]:
        lines = re.findall(r"^\| (.*) \|$", blocks.get(self.table, ""), re.MULTILINE)
        cells = [line.split(" | ") for line in lines]
        rows = [dict(zip(cells[0], row, strict=True)) for row in cells[1:]]
        return [
            float(ratio.split("x")[0])
            for row in rows
            if (ratio := row.get(column or self.column))
            and row["Case"] not in ("geometric mean", "minimum")
            and re.search(self.cases, row["Case"])
        ]

    def format(self, blocks: dict[str, str]) -> list[str]:
        ratios, plain = self.select(blocks), self.select(blocks, AS_IT_COMES)
        return [
            self.work,
            self.peer,
            re.findall(r"Measured on (.*), with", blocks[self.table])[0],
            f"{statistics.geometric_mean(ratios):.2f}x",
            f"{min(ratios):.2f}x",
            f"{statistics.geometric_mean(plain):.2f}x" if plain else "",
        ]


PRODUCTS, TORCH = "MKL, PyTorch or MLIR's sparsifier", "PyTorch"
KERNELS = "MKL or PyTorch"
GRAPHS, VOXELS = "PyG or PyTorch", "spconv, PyTorch or Paddle"
SUMMARY = [
    Line("whole training steps", "eager or Inductor", "models"),
    Line("sparse x dense", PRODUCTS, "product"),
    *(
        Line("sparse x dense, both gradients", peer, "training", column)
        for peer, column in (
            ("the best separate kernels", "vs best kernels"),
            ("PyTorch autograd", "vs autograd"),
        )
    ),
    Line("sparse x dense, new pattern", KERNELS, "new-pattern"),
    Line("sparse x vector", KERNELS, "spmv"),
    Line("sparse x vector, new pattern", KERNELS, "new-spmv"),
    Line("sparse x sparse", KERNELS, "spgemm"),
    Line("max aggregation", TORCH, "maximum", "vs reduce=amax"),
    Line("90% pruned linear layer", "the dense layers", "pruned"),
    Line("`masked_matmul`", TORCH, "sampled", "vs sampled_addmm"),
    Line("sparse `linalg`", "MLIR's sparsifier", "linalg", "vs sparsifier"),
    Line("GCN epoch, Cora", GRAPHS, "gcn", cases="cora"),
    Line("GCN epoch, large graphs", GRAPHS, "gcn", cases="power-law"),
    Line("GAT layer, 8 heads of 8", "PyG", "attention"),
    Line("GAT layer, 1 head of 64", "PyG", "one-head"),
    Line(
        "PyG layers under `torch.compile`",
        "eager or Inductor",
        "pyg-layers",
    ),
    Line(
        "the same, with a new graph at each step",
        "eager or Inductor",
        "pyg-layers",
        "vs best, new graph",
    ),
    Line("training small potentials", "eager PyTorch", "forces-small", "vs eager"),
    Line("training large potentials", "eager PyTorch", "forces-training", "vs eager"),
    Line("forces of large potentials", "eager PyTorch", "forces", "vs eager"),
    Line("neighbours of points", "SciPy or torch_cluster", "neighbours"),
    Line("periodic neighbour lists", "vesin", "periodic", "vs vesin"),
    Line("neighbour sampling", "pyg-lib", "sampling", "vs pyg-lib"),
    Line("sampled GraphSAGE epoch", "PyG with pyg-lib", "sampled-epoch", "vs pyg-lib"),
    Line("message passing", TORCH, "edges"),
    *(
        Line(
            f"sparse convolution, {channels} channels",
            VOXELS,
            f"submanifold-{channels}",
        )
        for channels in (16, 64, 128)
    ),
    Line("rulebook", "spconv", "rulebook", "vs spconv"),
    Line("sparse U-Net step", "spconv or PyTorch", "unet"),
    Line("spconv models, forward", "spconv or PyTorch", "spconv-forward"),
    Line(
        "spconv models, training step",
        "spconv or PyTorch",
        "spconv-training",
    ),
    Line("bias, activation and loss", TORCH, "chains"),
    Line("single dense ops", TORCH, "single-ops"),
    Line("dense convolution", TORCH, "dense-conv"),
]


def describe_method(processor: str, threads: int, rounds: int, **_: float) -> str:
    team = "1 thread" if threads == 1 else f"{threads} threads"
    return f"\n\nMeasured on {processor}, with {team} and {rounds} rounds."


def load(folder: Path) -> dict[str, str]:
    """The text of each saved table, by its key."""
    tables: dict[str, tuple[Table, str]] = {}
    # Sorted by depth, so that the optional column finds its table.
    for path in sorted(folder.rglob("*.json"), key=lambda path: len(path.parts)):
        saved = json.loads(path.read_text())
        for table in map(Table.from_json, saved["tables"]):
            if path.parent == folder:
                tables[table.key] = table, describe_method(**saved["method"])
            elif table.plain_peer and table.key in tables:
                for case, row in tables[table.key][0].rows.items():
                    if case in table.rows:
                        row[AS_IT_COMES] = table.rows[case][AS_IT_COMES]
    if not tables:
        sys.exit(f"error: {folder} holds no results; run `make bench` first")
    return {key: table.format() + caption for key, (table, caption) in tables.items()}


def format_summary(blocks: dict[str, str], lines: list[Line]) -> str:
    head = ["Work", "Against the fastest of", "On", "Mean", "Worst", AS_IT_COMES]
    body = [line.format(blocks) for line in lines]
    width = len(head) if any(cells[-1] for cells in body) else len(head) - 1
    return format_lines([cells[:width] for cells in (head, *body)], labels=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=Path, default=ROOT / ".cache/benchmarks")
    blocks = {m[2]: m[3].rstrip() for m in BLOCK.finditer(CASES.read_text())}
    results = load(parser.parse_args().results)
    for key in results.keys() - blocks.keys():
        print(f"warning: {CASES.name} has no place for {key}", file=sys.stderr)
    blocks |= results
    lines = [line for line in SUMMARY if line.select(blocks)]
    blocks["summary"] = format_summary(blocks, lines)
    for page in (ROOT / "README.md", MANUAL / "README.md", CASES):
        text = BLOCK.sub(lambda m: f"{m[1]}{blocks[m[2]]}\n{m[4]}", page.read_text())
        page.write_text(text)
    bars = [
        (f"{line.work}, vs {line.peer}", statistics.geometric_mean(line.select(blocks)))
        for line in lines
    ]
    title = "Geometric means, on the processors in the table"
    (MANUAL / "summary.svg").write_text(chart.draw(title, bars))


if __name__ == "__main__":
    main()
