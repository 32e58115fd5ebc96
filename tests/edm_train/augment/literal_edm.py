"""Eqs. 3–9 as the paper writes them: the slow reference that `EDM` is tested against."""

import numpy as np
import torch
from torch import Tensor


def draw_by_rejection(
    count: int, dominant: int, alpha: float, eta: float, rng: np.random.Generator
) -> np.ndarray:
    """Dirichlet(α), drawn again until component `dominant` exceeds η."""
    while (shares := rng.dirichlet([alpha] * count))[dominant] <= eta:
        pass
    return shares


class LiteralEDM:
    def __init__(self, num_domains: int, momentum: float) -> None:
        self.num_domains, self.momentum = num_domains, momentum
        self.means: dict[int, Tensor] = {}
        self.stds: dict[int, Tensor] = {}

    def restyle(
        self, images: Tensor, domains: Tensor, mix: np.ndarray, shares: np.ndarray | None
    ) -> Tensor:
        """`mix` is Eq. 3's λ. Row n of `shares` is Eq. 6's λ for source n; None gives Inter."""
        sources = range(self.num_domains)
        for n in sources:
            of_domain = images[domains == n]
            mean = of_domain.mean((0, 2, 3), keepdim=True)  # Eq. 4
            std = ((of_domain - mean) ** 2).mean((0, 2, 3), keepdim=True).sqrt()
            for history, value in ((self.means, mean), (self.stds, std)):  # Eq. 5
                history[n] = self.momentum * history.get(n, value) + (1 - self.momentum) * value

        new_mean = new_variance = images.new_zeros(())
        for n in sources:
            mean, variance = self.means[n], self.stds[n] ** 2
            if shares is not None:  # Eq. 8
                mean, variance = mean / shares[n, n], variance / shares[n, n] ** 2
                for i in set(sources) - {n}:
                    mean = mean - shares[n, i] / shares[n, n] * self.means[i]
                    variance = variance + (shares[n, i] / shares[n, n] * self.stds[i]) ** 2
            new_mean = new_mean + mix[n] * mean  # Eq. 3
            new_variance = new_variance + mix[n] ** 2 * variance

        restyled = torch.empty_like(images)
        for n in sources:  # Eq. 9
            standardised = (images[domains == n] - self.means[n]) / self.stds[n]
            restyled[domains == n] = standardised * new_variance.sqrt() + new_mean
        return restyled
