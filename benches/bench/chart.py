"""The comparison as an SVG: a small bar chart for each workload."""

import math
from html import escape

from .figure import Figure, number

COLUMNS = 3
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 290, 92, 140
LINE, TOP, MARGIN = 19, 60, 16


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(title: str, figures: dict[str, Figure], proxy_titles: list[str]) -> list[str]:
    scale = BAR_WIDTH / max(figure.quartiles[1] for figure in figures.values())
    parts = [text(0, 12, title, 'font-weight="bold"')]
    for index, name in enumerate(proxy_titles, 1):
        y = index * LINE
        parts.append(text(LABEL_WIDTH - 6, y + 12, name, 'text-anchor="end"'))
        if name not in figures:
            parts.append(text(LABEL_WIDTH, y + 12, "no result", 'fill="#59636e"'))
            continue
        median, (low, high) = figures[name].median, figures[name].quartiles
        colour = "#1f8fb3" if name.startswith("Tidegate") else "#b6bec7"
        parts += [
            f'<rect x="{LABEL_WIDTH}" y="{y + 1}" width="{median * scale:.1f}" height="14" fill="{colour}"/>',
            f'<path d="M{LABEL_WIDTH + low * scale:.1f} {y + 8}h{(high - low) * scale:.1f}" stroke="#1f2328"/>',
            text(LABEL_WIDTH + high * scale + 5, y + 12, f"{number(median)}×"),
        ]
    return parts


def draw(panels: dict[str, dict[str, Figure]], proxy_titles: list[str]) -> str:
    """`panels` has, by title and then by proxy, the ratios to nginx."""
    panel_height = (len(proxy_titles) + 2) * LINE
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, TOP + math.ceil(len(panels) / COLUMNS) * panel_height
    heading = "CPU per request, and p99 latency, relative to nginx"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
        ' role="img" font-family="sans-serif" font-size="12" fill="#1f2328">',
        f"<title>{heading}</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(MARGIN, 24, heading, 'font-size="15" font-weight="bold"'),
        text(
            MARGIN,
            42,
            "Shorter is better. Bars are medians, lines span the quartiles, and each panel has its own scale.",
        ),
    ]
    for index, (title, figures) in enumerate(panels.items()):
        x, y = MARGIN + index % COLUMNS * PANEL_WIDTH, TOP + index // COLUMNS * panel_height
        parts += [f'<g transform="translate({x} {y})">', *panel(title, figures, proxy_titles), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
