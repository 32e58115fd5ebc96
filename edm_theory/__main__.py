"""The `edm-theory` command."""

from collections.abc import Sequence

from edm_train.cli.dispatch import dispatch

COMMANDS = {
    "demo": "Train on the built-in digits and analyse the run, offline",
    "report": "How well a model will do on a target, with every estimate, as one HTML file",
    "forecast": "How well the model will do on the target, with a range",
    "label": "Pick images to label: those that teach most, or a random sample to certify",
    "certify": "Certify a model on a site from a sample of labels, and choose what to refer",
    "adapt": "Label in the browser: teach, check and certify",
    "monitor": "Whether a new batch of images has drifted",
    "radius": "How the distance r to the target changes as synthetic domains are added",
    "distances": "The distance between every two domains",
    "bound": "Theorem 1 term by term, beside source error + L·r",
    "lipschitz": "The measured L, beside bounds on the model's Lipschitz constants",
    "tsne": "t-SNE of one or several models' features",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("edm-theory", "edm_theory.cli", COMMANDS, argv)


if __name__ == "__main__":
    main()
