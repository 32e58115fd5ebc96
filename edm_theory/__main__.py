"""The `edm-theory` command."""

from collections.abc import Sequence

from edm_train.commands.dispatch import dispatch

COMMANDS = {
    "demo": "Train on the built-in digits and analyse the run, offline",
    "radius": "How the distance r to the target changes as synthetic domains are added",
    "distances": "The distance between every two domains",
    "lipschitz": "Upper and lower bounds on the model's Lipschitz constants",
    "bound": "Theorem 1 term by term, and two certificates",
    "forecast": "The target's error, predicted without its labels",
    "report": "All of these in one HTML file",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("edm-theory", "edm_theory", COMMANDS, argv)


if __name__ == "__main__":
    main()
