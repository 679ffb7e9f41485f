"""Panels of horizontal bars as SVG. Each panel has its own scale, from zero."""

from html import escape
from typing import NamedTuple

WIDTH, LABELS, LONGEST, ROW = 780, 290, 410, 24


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    is_ours: bool


def svg(panels: dict[str, list[Bar]]) -> str:
    parts, y = [], 0
    for title, bars in panels.items():
        y += ROW + 12
        parts.append(f'<text x="16" y="{y}" font-weight="bold">{escape(title)}</text>')
        most = max(bar.value for bar in bars)
        for bar in bars:
            y += ROW
            length = round(LONGEST * bar.value / most)
            colour = "#0b6bcb" if bar.is_ours else "#aab4bf"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(bar.label)}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{bar.text}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + ROW}" '
            'font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',  # for dark pages
            *parts,
            "</svg>\n",
        ]
    )
