"""Tables, written for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pandas import DataFrame

from edm_train.base.console import print_table, say
from edm_train.base.display import as_text
from edm_train.base.files import write_text
from edm_train.base.text import csv_text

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
class TableCell:
    """A number in a table."""

    text: str
    numbers: dict[str, float | None]
    """For the CSV file. Each key is appended to the column's name, and the main value's is ""."""
    rank: int | None = None
    """1 for the best of its column, which is bold, and 2 for the second, which is underlined."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableCell | str]]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, title: str, frame: DataFrame, notes: Sequence[str] = ()) -> Self:
        """People see the frame's formats, and a spreadsheet gets its numbers."""
        rows = []
        for texts, values in zip(as_text(frame).values, frame.astype(object).values, strict=True):
            row = [
                text if isinstance(value, str) else TableCell(text, {"": value})
                for text, value in zip(texts, values, strict=True)
            ]
            rows.append(row)
        return cls(title, [*map(str, frame.columns)], rows, notes)


def print_tables(tables: Sequence[Table]) -> None:
    for table in tables:
        print_table(table.columns, table.rows, table.title)
        say("".join(f"{note}\n" for note in table.notes))


def write_tables(tables: Sequence[Table], stem: Path) -> None:
    """Write `stem` with the endings .md, .tex and .csv."""
    write_text(Path(f"{stem}.md"), "\n".join(map(_markdown, tables)))
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n"
    write_text(Path(f"{stem}.tex"), preamble + "\n".join(map(_latex, tables)))
    write_text(Path(f"{stem}.csv"), _csv(tables))


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*|<]|(?<!\w)_|\](?=\())", r"\\\1", " ".join(text.split()))

    rows = _texts(table, escape, "**{}**", "<ins>{}</ins>")
    lines = [list(map(escape, table.columns)), ["---"] * len(table.columns), *rows]
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n\n".join([f"### {escape(table.title)}", grid, *map(escape, table.notes)]) + "\n"


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    def stacked(heading: str) -> str:
        """On two lines, so that long headings do not force small type."""
        first, _, last = escape(heading).rpartition(" ")
        lines = r"\begin{tabular}[b]{@{}l@{}}" + first + r"\\{}" + last + r"\end{tabular}"
        return lines if first else last

    rows = _texts(table, escape, r"\textbf{{{}}}", r"\underline{{{}}}")
    head, *body = (" & ".join(cells) + r" \\" for cells in [map(stacked, table.columns), *rows])
    lines = [
        r"\begin{table}[htbp]\centering\small",
        rf"\caption{{{escape(table.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape(' '.join(table.notes))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _csv(tables: Sequence[Table]) -> str:
    """One line for each row of every table, with each number in a column of its own."""
    lines: list[dict[str, Any]] = []
    columns = {"table": dict.fromkeys([""])}
    for table in tables:
        for row in table.rows:
            lines.append({"table": table.title})
            for column, cell in zip(table.columns, row, strict=True):
                parts = cell.numbers if isinstance(cell, TableCell) else {"": cell}
                columns.setdefault(column, {}).update(dict.fromkeys(parts))
                lines[-1] |= {column + ending: value for ending, value in parts.items()}
    names = [column + ending for column, endings in columns.items() for ending in endings]
    return csv_text(names, ([line.get(name) for name in names] for line in lines))


def _texts(table: Table, escape: Callable[[str], str], best: str, second: str) -> list[list[str]]:
    def text(cell: TableCell | str) -> str:
        if isinstance(cell, str):
            return escape(cell)
        return {1: best, 2: second}.get(cell.rank or 0, "{}").format(escape(cell.text))

    return [list(map(text, row)) for row in table.rows]
