"""`edm-theory forecast`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, command_line, present, write
from edm_train.base.console import note, say
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import run


def command(
    source: Source,
    class_shares: tuple[str, ...] = (),
    out: Path | None = None,
    json: bool = False,
    second_opinion: str | None = None,
    labels: tuple[Path, ...] = (),
) -> None:
    """How well the model will do on the target, with a range. It needs no target label.

    Args:
        class_shares: The class shares that you expect in the target, as numbers in class order
            or as NAME=SHARE for every class. They need not sum to one.
        out: A folder for forecast.json and forecast.png.
        json: Print the result as JSON.
        second_opinion: A stronger model to check against: frozen or frozen-large, which is fitted
            on the same sources; another run; or a features file with the same rows.
        labels: The file from `edm-theory label`, filled in. It makes the range a guarantee.
    """
    from edm_theory.forecast.estimate import forecast

    check_destination(out, "forecast.json", "forecast.png")
    shares = parse_shares(class_shares) if class_shares else None
    subject = source.open()
    result = forecast(subject, class_shares=shares, second_opinion=second_opinion, labels=labels)
    present(result, json, subject.caveats)
    write(result, out, "forecast", subject.caveats)

    show = note if json else say
    if result.range_kind == "certified":
        show("\nFor a statement to sign:")
        show(command_line("edm-theory certify", source, *(["--labels", *labels] if labels else [])))
    else:
        show("\nFor a guarantee, label a random sample:")
        show(command_line("edm-theory label", source, "--out", "check.csv"))


def parse_shares(words: Sequence[str]) -> list[float] | dict[str, float]:
    try:
        if all("=" in word for word in words):
            listed = [part for w in words for part in (w.split(",") if w.count("=") > 1 else [w])]
            return {name: float(share) for name, share in (p.rsplit("=", 1) for p in listed)}
        return [float(share) for word in words for share in word.split(",")]
    except ValueError as error:
        raise InputError(
            f"Cannot read --class-shares {' '.join(words)}. Give one number for each class, "
            "or pairs such as dog=0.3 horse=0.7."
        ) from error


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory forecast", argv)
