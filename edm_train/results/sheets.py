"""Tables of estimates, written for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edm_train.console import print_table, say
from edm_train.files import write_text
from edm_train.results.estimates import Estimate
from edm_train.text import csv_text

NOT_RUN = "not run"
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "η": r"$\eta$",
}


@dataclass(frozen=True)
class Entry:
    """A number in a table."""

    text: str
    numbers: dict[str, float | None]
    """What the CSV file gets, by the ending of the column's name. The value itself has none."""
    rank: int | None = None
    """1 for the best of its column, which is bold, and 2 for the second, which is underlined."""


@dataclass(frozen=True)
class Sheet:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    notes: Sequence[str] = field(default_factory=list)


def mean_entry(value: Estimate | None, scale: float = 100, digits: int = 2) -> Entry | str:
    """Mean ± standard error (seeds)."""
    if value is None:
        return NOT_RUN
    error = value.standard_error
    spread = "" if error is None else f" ± {scale * error:.{digits}f}"
    text = f"{scale * value.mean:.{digits}f}{spread} ({value.seeds})"
    numbers = _scaled({"": value.mean, " standard error": error}, scale)
    return Entry(text, numbers | {" seeds": value.seeds})


def gain_entry(value: Estimate | None, scale: float = 100, digits: int = 2) -> Entry | str:
    """Mean difference [95% interval] (pairs of runs)."""
    if value is None:
        return NOT_RUN
    numbers = _scaled({"": value.mean, " low": value.low, " high": value.high}, scale)
    mean, *ends = (signed(number, digits) for number in numbers.values() if number is not None)
    interval = f" [{', '.join(ends)}]" if ends else ""
    return Entry(f"{mean}{interval} ({value.seeds})", numbers | {" seeds": value.seeds})


def signed(number: float, digits: int = 2) -> str:
    return f"{number:+z.{digits}f}".replace("-", "−")


def print_sheets(sheets: Sequence[Sheet]) -> None:
    for sheet in sheets:
        print_table(sheet.columns, _texts(sheet, str, "{}", "{}"), sheet.title)
        say("".join(f"{note}\n" for note in sheet.notes))


def write_sheets(sheets: Sequence[Sheet], stem: Path) -> None:
    """Write `stem` with the endings .md, .tex and .csv."""
    write_text(Path(f"{stem}.md"), "\n".join(map(_markdown, sheets)))
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n"
    write_text(Path(f"{stem}.tex"), preamble + "\n".join(map(_latex, sheets)))
    write_text(Path(f"{stem}.csv"), _csv(sheets))


def _markdown(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*|<]|(?<!\w)_|\](?=\())", r"\\\1", " ".join(text.split()))

    rows = _texts(sheet, escape, "**{}**", "<ins>{}</ins>")
    lines = [list(map(escape, sheet.columns)), ["---"] * len(sheet.columns), *rows]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n\n".join([f"### {escape(sheet.title)}", table, *map(escape, sheet.notes)]) + "\n"


def _latex(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    def stacked(heading: str) -> str:
        """On two lines, so that long headings do not force small type."""
        first, _, last = escape(heading).rpartition(" ")
        lines = r"\begin{tabular}[b]{@{}l@{}}" + first + r"\\{}" + last + r"\end{tabular}"
        return lines if first else last

    rows = _texts(sheet, escape, r"\textbf{{{}}}", r"\underline{{{}}}")
    head, *body = (" & ".join(cells) + r" \\" for cells in [map(stacked, sheet.columns), *rows])
    lines = [
        r"\begin{table}[htbp]\centering\small",
        rf"\caption{{{escape(sheet.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(sheet.columns)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape(' '.join(sheet.notes))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _csv(sheets: Sequence[Sheet]) -> str:
    """One line for each row of every table, with each number in a column of its own."""
    lines: list[dict[str, Any]] = []
    columns = {"table": dict.fromkeys([""])}
    for sheet in sheets:
        for row in sheet.rows:
            lines.append({"table": sheet.title})
            for column, cell in zip(sheet.columns, row, strict=True):
                parts = cell.numbers if isinstance(cell, Entry) else {"": cell}
                columns.setdefault(column, {}).update(dict.fromkeys(parts))
                lines[-1] |= {column + ending: value for ending, value in parts.items()}
    names = [column + ending for column, endings in columns.items() for ending in endings]
    return csv_text(names, ([line.get(name) for name in names] for line in lines))


def _texts(sheet: Sheet, escape: Callable[[str], str], best: str, second: str) -> list[list[str]]:
    def text(cell: Entry | str) -> str:
        if isinstance(cell, str):
            return escape(cell)
        return {1: best, 2: second}.get(cell.rank or 0, "{}").format(escape(cell.text))

    return [list(map(text, row)) for row in sheet.rows]


def _scaled(numbers: dict[str, float | None], scale: float) -> dict[str, float | None]:
    return {k: None if v is None else round(scale * v, 6) for k, v in numbers.items()}
