"""A bar for each group's geometric mean, and a line from its worst ratio to its best."""

import math
import statistics
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from harness import Comparison

LABEL_WIDTH = 430
PLOT_WIDTH = 360
MARGIN = 50
ROW_HEIGHT = 22
TOP = 44


def draw_chart(groups: Mapping[str, Sequence[Comparison]]) -> str:
    most = math.ceil(max(row.ratio for rows in groups.values() for row in rows))
    bottom = TOP + ROW_HEIGHT * len(groups)
    width = LABEL_WIDTH + PLOT_WIDTH + MARGIN

    def x_of(ratio: float) -> float:
        return round(LABEL_WIDTH + PLOT_WIDTH * ratio / most, 1)

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">'
        "doppio's speed over each peer's: geometric mean, and from the worst case to the best</text>",
    ]
    for index, (group, rows) in enumerate(groups.items()):
        ratios = [row.ratio for row in rows]
        mean = statistics.geometric_mean(ratios)
        y = TOP + ROW_HEIGHT * index
        label = escape(f"{group}, against {rows[0].peer}")
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{label}</text>',
            f'<path d="M{x_of(0)} {y + 8}H{x_of(mean)}" stroke="#c9955f" stroke-width="16"/>',
            f'<path d="M{x_of(min(ratios))} {y + 8}H{x_of(max(ratios))}" stroke="#3b2314" stroke-width="2"/>',
            f'<text x="{x_of(max(ratios)) + 6}" y="{y + 12}">{mean:.2f}x</text>',
        ]
    shapes.append(f'<path d="M{x_of(1)} {TOP - 6}V{bottom}" stroke="black" stroke-dasharray="3"/>')
    shapes += [
        f'<text x="{x_of(tick)}" y="{bottom + 14}" text-anchor="middle">{tick}x</text>'
        for tick in range(most + 1)
    ]
    size = f'width="{width}" height="{bottom + 24}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *shapes, "</svg>\n"])
