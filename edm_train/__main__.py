"""The `edm-train` command."""

from collections.abc import Sequence

from edm_train.cli.dispatch import dispatch

COMMANDS = {
    "fit": "Train, or resume a run",
    "evaluate": "Accuracy per domain and class",
    "predict": "Class names for new images",
    "export": "A model as one ONNX file",
    "features": "Write domain features, for edm-theory or your own analysis",
    "check": "What a data set holds, and every problem with it",
    "download": "Fetch a benchmark",
    "sweep": "Many runs from one file",
    "results": "The table of a folder of runs",
    "bench": "Speed and memory beside a plain baseline",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("edm-train", "edm_train.cli", COMMANDS, argv)


if __name__ == "__main__":
    main()
