"""Judge a plain torchvision model, and two augmentations of your own, without EDM's trainer.

    python examples/judge_torchvision_model.py DATA TARGET RESNET18_STATE_DICT

DATA holds <domain>/<class>/<image> folders of images that the model was not trained on.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torchvision import datasets, models, transforms

from edm_theory.api import Style, forecast, from_model, radius

PREPARE = transforms.Compose(
    [
        transforms.Resize((64, 64)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def brighter(sources: Style, rng: np.random.Generator) -> Style:
    """A style generator: one source, made brighter and flatter by a random amount."""
    source, amount = rng.integers(len(sources.mean)), rng.random()
    return Style(sources.mean[source] + 2 * amount, sources.std[source] * (1 - amount / 2))


def blurred(images: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Any transform of B×3×H×W images in [0, 1]. One call is one synthetic domain."""
    return transforms.functional.gaussian_blur(images, 9, rng.uniform(0.5, 2))


def main(data: str, target: str, weights: str) -> None:
    folders = sorted(path for path in Path(data).iterdir() if path.is_dir())
    sources = {folder.name: datasets.ImageFolder(folder, PREPARE) for folder in folders}
    targets = {target: sources.pop(target)}

    model = models.resnet18(num_classes=len(targets[target].classes)).eval()
    model.load_state_dict(torch.load(weights, map_location="cpu"))
    head, model.fc = model.fc, torch.nn.Identity().eval()

    subject = from_model(model, sources, targets, head=head)
    curves = {"edm": "edm", "brighter": brighter, "blurred": blurred}
    print(radius(subject, space="features", curves=curves, max_synthetic=2, repeats=3))
    print(f"Forecast error on {target}: {forecast(subject).predicted_error:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
