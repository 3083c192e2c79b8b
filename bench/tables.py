"""Figures measured over several rounds, and their tables in Markdown and JSON."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

OURS = "SparseGrad"
AS_IT_COMES = "vs PyTorch as it comes"


@dataclass
class Figure:
    value: float
    # What each round gave, if the figure was measured more than once.
    rounds: list[float] = field(default_factory=list)

    @property
    def spread(self) -> float:
        """Half the range of the rounds, as a share of the value."""
        return (max(self.rounds) - min(self.rounds)) / 2 / self.value


Row = dict[str, Figure]


def median(rounds: Iterable[float]) -> Figure:
    rounds = list(rounds)
    return Figure(statistics.median(rounds), rounds)


def divide(above: Figure, below: Figure) -> Figure:
    rounds = [a / b for a, b in zip(above.rounds, below.rounds, strict=True)]
    return Figure(above.value / below.value, rounds)


def geometric_mean(figures: Sequence[Figure]) -> Figure:
    rounds = zip(*(figure.rounds for figure in figures), strict=True)
    return Figure(
        statistics.geometric_mean(figure.value for figure in figures),
        [statistics.geometric_mean(values) for values in rounds],
    )


def minimum(figures: Sequence[Figure]) -> Figure:
    return Figure(min(figure.value for figure in figures))


def is_ratio(column: str) -> bool:
    return "vs" in column.split()


def format_figure(column: str, figure: Figure | None) -> str:
    """Ratios and SparseGrad's times are shown with their spread."""
    if figure is None:
        return ""
    value = figure.value
    text = f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    if is_ratio(column):
        text = f"{value:.2f}x"
    if len(figure.rounds) > 1 and (is_ratio(column) or column == OURS):
        text += f" ±{figure.spread:.0%}"
    return text


def format_lines(lines: Sequence[Sequence[str]], labels: int = 1) -> str:
    """A Markdown table under the first line, with `labels` columns of words."""
    rule = "|" + "---|" * labels + "--:|" * (len(lines[0]) - labels)
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, rule, *body])


@dataclass
class Table:
    """Rows of figures by case. A column with "vs" in its name holds ratios."""

    # Names the table's place in docs/benchmarks/cases.md.
    key: str
    title: str
    # The peer that is PyTorch as a first script would call it, if there is one.
    plain_peer: str = ""
    rows: dict[str, Row] = field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Table":
        rows = {
            case: {column: Figure(**figure) for column, figure in row.items()}
            for case, row in fields["rows"].items()
        }
        return cls(**{**fields, "rows": rows})

    def column(self, name: str) -> list[Figure]:
        return [row[name] for row in self.rows.values() if name in row]

    def format(self) -> str:
        names = dict.fromkeys(name for row in self.rows.values() for name in row)
        # A peer that only some cases have goes with the others, before the ratios.
        columns = sorted(names, key=is_ratio)
        rows = dict(self.rows)
        if (ratios := list(filter(is_ratio, columns))) and len(rows) > 1:
            rows["geometric mean"] = {c: geometric_mean(self.column(c)) for c in ratios}
            rows["minimum"] = {c: minimum(self.column(c)) for c in ratios}
        body = [
            [case, *(format_figure(column, row.get(column)) for column in columns)]
            for case, row in rows.items()
        ]
        return format_lines([["Case", *columns], *body])
