"""Draws the comparison as an SVG: a panel of bars for each figure, two panels across."""

from html import escape

from benchmarks.harness import format_number

PANEL, LABELS, BARS, ROW, MARGIN = 440, 145, 220, 20, 20
STYLE = "text { font: 12px sans-serif; fill: #222 } .title { font-weight: bold; font-size: 13px }"


def draw(tables):
    panels, shapes, top = list(tables.items()), [], MARGIN
    for index in range(0, len(panels), 2):
        pair = panels[index : index + 2]
        for column, (title, figures) in enumerate(pair):
            shapes += _panel(title, figures, MARGIN + column * PANEL, top)
        top += ROW * (max(len(figures) for _, figures in pair) + 2)
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL + MARGIN} {top}" role="img">',
        f"<title>Onward beside other Python job queues</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    return "\n".join([*head, *shapes, "</svg>"])


def _panel(title, figures, left, top):
    yield f'<text class="title" x="{left}" y="{top + 12}">{escape(title)}</text>'
    for row, (label, figure) in enumerate(figures.items(), 1):
        x, y = left + LABELS, top + row * ROW
        width = max(round(BARS * figure / max(figures.values())), 1)
        colour = "#1f6feb" if label.startswith("Onward") else "#afb8c1"
        yield f'<text x="{x - 8}" y="{y + 12}" text-anchor="end">{escape(label)}</text>'
        yield f'<rect x="{x}" y="{y + 1}" width="{width}" height="14" fill="{colour}"/>'
        yield f'<text x="{x + width + 6}" y="{y + 12}">{format_number(figure)}</text>'
