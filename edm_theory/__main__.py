"""The `edm-theory` command."""

from collections.abc import Sequence

from edm_theory.registry import ESTIMATES
from edm_train.commands.dispatch import dispatch

COMMANDS = {
    "demo": "Train on the built-in digits and analyse the run, offline",
    "report": "How well a model will do on a target, with every estimate, as one HTML file",
    "label": "Pick target images to label, which turns the forecast into a guarantee",
    **ESTIMATES,
    "tsne": "t-SNE of one or several models' features",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("edm-theory", "edm_theory", COMMANDS, argv)


if __name__ == "__main__":
    main()
