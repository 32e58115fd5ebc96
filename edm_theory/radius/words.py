"""The radius as tables and sentences."""

from collections.abc import Iterator

from edm_theory.maths.curves import SPACES, Radius, title
from edm_theory.maths.verdict import SENTENCES, decimals, too_small
from edm_train.tables import Table


def radius_tables(result: Radius) -> list[Table]:
    places = decimals(max(max(curve.r) for curve in result.curves.values()))
    rows = [
        [str(n), *(f"{curve.at(index):.{places}f}" for curve in result.curves.values())]
        for index, n in enumerate(result.n)
    ]
    notes = []
    if result.floor is not None:
        gap = "" if result.gap is None else f" Weights are within {result.gap:.2%} of the best."
        notes.append(
            f"Floor: {result.floor:.{places}f} between two samples of {result.target_images} "
            f"target images. Other domains have {result.images} images per fold.{gap}"
        )
    to = f" to {result.target}" if result.target else ""
    table = Table(
        f"Radius r ({result.radius}){to} in {SPACES[result.space]}: {result.kind}, with 95% "
        f"intervals over {result.repeats} repeats",
        ["N", *map(title, result.curves)],
        rows,
        [*notes, result.verdict],
    )
    return [*(radius_tables(result.style) if result.style else []), table]


def radius_findings(radius: Radius) -> Iterator[str]:
    for name, found in list(radius.against_control.items())[:1]:
        change = found.difference.at(-1)
        yield (
            f"With {radius.n[-1] - radius.n[0]} of {title(name)}'s styles added, "
            f"{SENTENCES[found.outcome].replace('no fall', 'there is no fall in r')}. The distance "
            f"to the nearest blend of domains, r = {radius.start:.3g}, changes against a "
            f"control by {change:+.2f}{too_small(change, found.outcome).rstrip(',')} (estimate)."
        )
    style = radius if radius.space == "style" else radius.style
    if style is not None and len(style.n) > 1:
        ends = ", ".join(f"{c.r[-1]:.2f} with {title(name)}" for name, c in style.curves.items())
        yield (
            f"In colour statistics alone, {style.n[-1] - style.n[0]} synthetic domains take r from "
            f"{style.start:.2f} to {ends} (estimates)."
        )
