"""Draws docs/benchmarks.svg from the first table of docs/benchmarks.md, whose rows
give the work, the peer and a ratio."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
LABELS, BARS, ROW = 470, 330, 24


def read_ratios() -> list[tuple[str, float]]:
    table = (DOCS / "benchmarks.md").read_text().split("\n|-", 1)[1].split("\n\n")[0]
    rows = re.findall(r"^\|(.+?)\|(.+?)\|\s*([\d.]+)x", table, re.MULTILINE)
    return [
        (f"{work.strip()}, vs {peer.strip()}".replace("`", ""), float(ratio))
        for work, peer, ratio in rows
    ]


def draw(ratios: list[tuple[str, float]]) -> str:
    """Bars from 1x, on a logarithmic axis."""
    doublings = math.ceil(math.log2(max(ratio for _, ratio in ratios)))
    step, bottom = BARS / doublings, ROW * len(ratios) + 8
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for i in range(doublings + 1):
        x = LABELS + i * step
        parts.append(f'<path d="M{x:.0f} 4V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x - 6:.0f}" y="{bottom + 16}">{2**i}x</text>')
    for i, (label, ratio) in enumerate(ratios):
        y, length = ROW * i + 18, step * math.log2(ratio)
        parts += [
            f'<text x="{LABELS - 10}" y="{y + 4}" text-anchor="end">'
            f"{escape(label)}</text>",
            f'<path d="M{LABELS} {y}h{length:.0f}" stroke="#0072b2" stroke-width="14"/>',
            f'<text x="{LABELS + max(length, 0) + 5:.0f}" y="{y + 4}">{ratio}x</text>',
        ]
    size = f'width="{LABELS + BARS + 60}" height="{bottom + 26}"'
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "benchmarks.svg").write_text(draw(read_ratios()))
