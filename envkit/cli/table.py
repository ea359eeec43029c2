from collections.abc import Iterable, Sequence

from envkit.cli import style

_NARROWEST = 24
_STATES: "dict[str, style.Style]" = {"passed": "green", "failed": "red", "skipped": "yellow"}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal the last column wraps, or goes under its row if there is too little room."""
    lines = [[str(cell) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    start, screen = sum(widths[:-1]), style.columns()
    is_cramped = 0 < screen < start + min(_NARROWEST, widths[-1] - 2)
    for number, (*cells, last) in enumerate(lines):
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False)]
        text = "".join(style.paint(it, _STATES[it.strip()]) if it.strip() in _STATES else it for it in padded)
        is_header = bool(header) and not number
        if is_cramped and last and not is_header:
            text = f"{text.rstrip()}\n{style.wrap(last, screen, '    ', '    ')}"
        elif not is_cramped:
            text += style.wrap(last, screen, " " * start, " " * start).lstrip() if screen else last
        print(style.paint(text.rstrip(), "bold") if is_header else text.rstrip())
