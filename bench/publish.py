"""Copies the results that run.py saved into the manual, its chart and the README.

Each goes between the lines `<!-- bench: NAME -->` and `<!-- end -->`, where NAME is a
table's key, `summary`, `headline` or `method`.
"""

import argparse
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chart
from tables import (
    AS_IT_COMES,
    Figure,
    Table,
    format_figure,
    format_lines,
    geometric_mean,
    minimum,
)

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MISSING = "This has not been measured."


@dataclass
class Line:
    """A line of the summary: a column of ratios, over the cases that match."""

    work: str
    peer: str
    table: str
    column: str = "vs best"
    cases: str = ""
    # The geometric mean at release 0.1 on an Intel Xeon, as docs/benchmarks.md says.
    xeon: str = ""
    in_readme: bool = False

    def select(self, tables: dict[str, Table], column: str = "") -> list[Figure]:
        column = column or self.column
        rows = tables[self.table].rows if self.table in tables else {}
        return [
            row[column]
            for case, row in rows.items()
            if column in row and re.search(self.cases, case)
        ]


PRODUCTS, TORCH = "MKL, PyTorch or MLIR's sparsifier", "PyTorch"
GRAPHS, VOXELS = "PyG or PyTorch", "spconv, PyTorch or Paddle"
SUMMARY = [
    Line("sparse x dense", PRODUCTS, "product", xeon="1.1x", in_readme=True),
    Line("sparse x dense, new pattern", PRODUCTS, "new-pattern", in_readme=True),
    *(
        Line("sparse x dense, both gradients", peer, "training", column, "", xeon, True)
        for peer, column, xeon in (
            ("the best separate kernels", "vs best kernels", "1.6x"),
            ("PyTorch autograd", "vs autograd", "5.7x"),
        )
    ),
    Line("`masked_matmul`", TORCH, "sampled", "vs sampled_addmm"),
    Line("sparse `linalg`", "MLIR's sparsifier", "linalg", "vs sparsifier"),
    Line("GCN epoch, Cora", GRAPHS, "gcn", cases="cora"),
    Line("GCN epoch, large graphs", GRAPHS, "gcn", cases="power-law", in_readme=True),
    Line("GAT layer", "PyG", "attention", xeon="4.8x", in_readme=True),
    Line(
        "PyG layers under `torch.compile`",
        "eager or Inductor",
        "pyg-layers",
        in_readme=True,
    ),
    Line(
        "the same, with a new graph at each step",
        "eager or Inductor",
        "pyg-layers",
        "vs best, new graph",
    ),
    Line("message passing, eight layers", TORCH, "edges", in_readme=True),
    *(
        Line(
            f"sparse convolution, {channels} channels",
            VOXELS,
            f"submanifold-{channels}",
            xeon=xeon,
            in_readme=channels == 64,
        )
        for channels, xeon in ((16, "3.2x"), (64, "2.3x"), (128, "1.4x"))
    ),
    Line("rulebook", "spconv", "rulebook", "vs spconv"),
    Line("sparse U-Net step", "spconv or PyTorch", "unet", in_readme=True),
    Line("bias, activation and loss", TORCH, "chains"),
    Line("single dense ops", TORCH, "single-ops"),
    Line("dense convolution", TORCH, "dense-conv", in_readme=True),
]


def load(folder: Path) -> tuple[dict[str, Table], dict[str, Any]]:
    """Every table by its key, and the method, which all suites must share."""
    tables: dict[str, Table] = {}
    method: dict[str, Any] = {}
    # Sorted by depth, so that the optional column finds its table.
    for path in sorted(folder.rglob("*.json"), key=lambda path: len(path.parts)):
        saved = json.loads(path.read_text())
        if method and saved["method"] != method:
            sys.exit(f"error: {path} has {saved['method']}, but others have {method}")
        method = saved["method"]
        for table in map(Table.from_json, saved["tables"]):
            if path.parent == folder:
                tables[table.key] = table
            elif table.plain_peer and table.key in tables:
                for case, row in tables[table.key].rows.items():
                    if case in table.rows:
                        row[AS_IT_COMES] = table.rows[case][AS_IT_COMES]
    if not tables:
        sys.exit(f"error: {folder} holds no results; run `make bench` first")
    return tables, method


def format_summary(tables: dict[str, Table], lines: list[Line], processor: str) -> str:
    head = ["Work", "Against the fastest of", processor, "its worst case"]
    head += ["Intel Xeon, release 0.1", AS_IT_COMES]
    body = []
    for line in lines:
        ratios, plain = line.select(tables), line.select(tables, AS_IT_COMES)
        body.append(
            [
                line.work,
                line.peer,
                format_figure(line.column, geometric_mean(ratios)),
                format_figure(line.column, minimum(ratios)),
                line.xeon,
                format_figure(line.column, geometric_mean(plain) if plain else None),
            ]
        )
    width = len(head) if any(cells[-1] for cells in body) else len(head) - 1
    return format_lines([cells[:width] for cells in (head, *body)], labels=2)


def fill(page: Path, blocks: dict[str, str]) -> None:
    def replace(block: re.Match[str]) -> str:
        if block[2] not in blocks:
            print(f"warning: {page.name}: no results for {block[2]}", file=sys.stderr)
        return f"{block[1]}{blocks.get(block[2], MISSING)}\n{block[3]}"

    page.write_text(BLOCK.sub(replace, page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=Path, default=ROOT / ".cache/benchmarks")
    tables, method = load(parser.parse_args().results)
    lines = [line for line in SUMMARY if line.select(tables)]
    processor = f"{method['processor']}, {method['threads']} threads"

    blocks = {key: table.format() for key, table in tables.items()}
    blocks["summary"] = format_summary(tables, lines, processor)
    headline = [line for line in lines if line.in_readme]
    blocks["headline"] = format_summary(tables, headline, processor)
    blocks["method"] = (
        f"The tables below were measured on this processor: {processor}. Each case had "
        f"{method['rounds']} rounds, with about {method['seconds']} s of calls for each "
        "side in a round."
    )
    for page in ("README.md", "docs/benchmarks.md"):
        fill(ROOT / page, blocks)
    bars = [
        (f"{line.work}, vs {line.peer}", geometric_mean(line.select(tables)).value)
        for line in lines
    ]
    (ROOT / "docs/benchmarks.svg").write_text(chart.draw(processor, bars))


if __name__ == "__main__":
    main()
