"""Draws the summary of the benchmarks as an SVG bar chart."""

import math
from html import escape

LABELS, BARS, ROW, TOP = 470, 330, 24, 28


def draw(title: str, ratios: list[tuple[str, float]]) -> str:
    """Bars from 1x on a logarithmic axis, so that a loss points left."""
    logarithms = [math.log2(ratio) for _, ratio in ratios]
    low, high = math.floor(min([0, *logarithms])), math.ceil(max([1, *logarithms]))
    step, bottom = BARS / (high - low), TOP + ROW * len(ratios)
    origin = LABELS - low * step
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABELS}" y="16">{escape(title)}</text>',
    ]
    for power in range(low, high + 1):
        x = origin + power * step
        parts.append(f'<path d="M{x:.0f} {TOP}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x - 6:.0f}" y="{bottom + 16}">{2**power}x</text>')
    for i, (label, ratio) in enumerate(ratios):
        y, length = TOP + ROW * i + ROW // 2, step * logarithms[i]
        parts += [
            f'<text x="{LABELS - 10}" y="{y + 4}" text-anchor="end">'
            f"{escape(label.replace('`', ''))}</text>",
            f'<path d="M{origin:.0f} {y}h{length:.0f}" stroke="#0072b2" stroke-width="14"/>',
            f'<text x="{origin + max(length, 0) + 5:.0f}" y="{y + 4}">{ratio:.2f}x</text>',
        ]
    size = f'width="{LABELS + BARS + 60}" height="{bottom + 26}"'
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, *parts, "</svg>\n"])
