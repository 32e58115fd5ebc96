"""`edm-theory forecast`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.estimates.forecast import (
    Shares,
    at_risk_sentences,
    forecast,
    forecast_figure,
    forecast_sentences,
    forecast_tables,
)
from edm_theory.flags import Source, check_destination, show, store
from edm_train.commands.dispatch import run
from edm_train.console import say
from edm_train.errors import InputError


def command(
    source: Source,
    class_shares: tuple[str, ...] = (),
    out: Path | None = None,
    json: bool = False,
    second_opinion: str | None = None,
    labels: Path | None = None,
) -> None:
    """How well the model will do on the target, with a range. It needs no target label.

    Args:
        class_shares: The class shares that you expect in the target, as numbers in class order
            or as NAME=SHARE for every class. They need not sum to one. By default, estimated.
        out: A folder for forecast.json and forecast.png.
        json: Print the result as JSON.
        second_opinion: A stronger model to check against: frozen or frozen-large, which is fitted
            on the same sources; another run; or a features file with the same rows.
        labels: The file from `edm-theory label`, filled in. It makes the range a guarantee.
    """
    check_destination(out, "forecast.json", "forecast.png")
    shares = parse_shares(class_shares) if class_shares else None
    subject = source.open()
    result = forecast(subject, class_shares=shares, second_opinion=second_opinion, labels=labels)
    if not json:
        say("\n".join([*forecast_sentences(result), *at_risk_sentences(result), ""]))
    show(result, forecast_tables(result), json, subject.caveats)
    store(result, forecast_figure, out, "forecast", subject.caveats)


def parse_shares(words: Sequence[str]) -> Shares:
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


if __name__ == "__main__":
    main()
