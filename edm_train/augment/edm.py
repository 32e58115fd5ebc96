"""EDM as a batch transform (Cao and Chen, AAAI 2024, Eqs. 3–9)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from edm_train.base.devices import upload
from edm_train.base.errors import InputError
from edm_train.base.randomness import stream
from edm_train.styles import (
    SMALLEST_VARIANCE,
    Mode,
    StyleSampler,
    reference_weights,
    require_two_domains,
)

CACHED_VALUES = 2_000_000
"""About as many pixel values as stay in a CPU's cache. Set by hand."""


class EDM(nn.Module):
    """Restyles a batch into one new domain, drawn from around the sources' styles.

        edm = EDM(num_domains=3)
        synthetic = edm(images, domains)

    A domain's style is its per-channel mean and standard deviation. `eval()` freezes the running
    styles and still restyles. They and the random state are part of `state_dict()`. Under
    `torch.distributed`, every rank must make each call; all share statistics and the drawn style.

    Args:
        num_domains: The number of source domains, at least two.
        mode: "edm"; "inter", which skips extrapolation; "edm-wide", which draws mean and contrast
            separately, at fixed values of η; or "jitter", random colours with EDM's spread.
        eta: The least share of a supported domain in its source. Lower extrapolates further.
        momentum: The weight of history in the running styles.
        alpha_inter: The Dirichlet concentration of the interpolation.
        alpha_extra: The Dirichlet concentration of the extrapolation.
        seed: Seeds the styles. By default it is drawn from torch's generator.
    """

    running_mean: Tensor
    running_std: Tensor
    seen: Tensor

    def __init__(
        self,
        num_domains: int,
        mode: Mode = "edm",
        eta: float = 0.9,
        momentum: float = 0.99,
        alpha_inter: float = 0.5,
        alpha_extra: float = 0.5,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require_two_domains(num_domains)
        if not 0 <= momentum <= 1:
            raise InputError(f"momentum must lie between 0 and 1, not {momentum}.")
        self.num_domains = num_domains
        self.momentum = momentum
        self.sampler = StyleSampler(mode, eta, alpha_inter, alpha_extra)
        self.seed = int(torch.randint(2**62, ())) if seed is None else seed
        self.draws = 0
        # One column broadcasts to however many channels the first batch brings.
        self.register_buffer("running_mean", torch.zeros(num_domains, 1))
        self.register_buffer("running_std", torch.ones(num_domains, 1))
        self.register_buffer("seen", torch.zeros(num_domains, dtype=torch.bool))
        self._all_seen = False
        self._seed_is_shared = False

    def forward(self, images: Tensor, domains: Tensor, among: Tensor | None = None) -> Tensor:
        """Restyle `images` (B×C or B×C×…), whose source domains are `domains` (B, in 0..N−1).

        The new style mixes every domain seen so far, or only the distinct domains `among`. Contrast
        fades as more are mixed, so with many domains pass those of the batch: `domains.unique()`.
        """
        domains = torch.as_tensor(domains)
        self._check(images, domains)
        domains = domains.to(images.device, torch.long)
        with torch.no_grad():
            means, stds, known = self._source_styles(images, domains)
            # Selecting by mask waits for the device, so only do it until every domain is seen.
            sources = means, stds
            if among is not None:
                among = torch.as_tensor(among).to(images.device, torch.long)
                sources, known = (means[among], stds[among]), known[among]
            if not self._all_seen:
                sources = sources[0][known], sources[1][known]
            if len(sources[0]) < 2:
                return images.clone()  # A lone domain spans only its own style.
            new_mean, new_std = draw_on_device(
                self.sampler, *sources, self._next_rng(images.device)
            )
        old_mean, old_std = means.index_select(0, domains), stds.index_select(0, domains)
        return restyle(images, old_mean, old_std, new_mean, new_std)

    def _source_styles(self, images: Tensor, domains: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Smoothed means and deviations (Eq. 5), and which domains have any."""
        batch_mean, batch_std, present = measure(images, domains, self.num_domains)
        seen = self.seen.to(images.device)
        rate = torch.where(seen, 1 - self.momentum if self.training else 0.0, 1.0) * present
        rate = rate.to(batch_mean)[:, None]
        means = torch.lerp(self.running_mean.to(batch_mean), batch_mean, rate)
        stds = torch.lerp(self.running_std.to(batch_std), batch_std, rate)
        known = seen | present
        if self.training:
            self.running_mean, self.running_std, self.seen = means, stds, known
            self._all_seen = self._all_seen or bool(known.all())
        return means, stds, known

    def _next_rng(self, device: torch.device) -> np.random.Generator:
        if _is_distributed() and not self._seed_is_shared:
            state = self.get_extra_state().to(device)
            distributed.broadcast(state, src=0)
            self.set_extra_state(state)
            self._seed_is_shared = True
        self.draws += 1
        return stream(self.seed, self.draws)

    def _check(self, images: Tensor, domains: Tensor) -> None:
        if images.ndim < 2 or not images.is_floating_point():
            raise InputError(
                "EDM takes floating-point images shaped B×C or B×C×…, "
                f"not {images.dtype} shaped {tuple(images.shape)}."
            )
        if domains.shape != images.shape[:1] or domains.is_floating_point():
            raise InputError(
                f"domains must hold one integer for each of the {len(images)} images, "
                f"not {domains.dtype} shaped {tuple(domains.shape)}."
            )
        if self.running_mean.shape[1] not in (1, images.shape[1]):
            raise InputError(
                f"EDM has measured {self.running_mean.shape[1]} channels so far, "
                f"but these images have {images.shape[1]}."
            )
        free_to_read = domains.is_cpu or not self._all_seen
        if free_to_read and ((domains < 0) | (domains >= self.num_domains)).any():
            raise InputError(
                f"domains must lie in 0..{self.num_domains - 1}, "
                f"but span {int(domains.min())}..{int(domains.max())}."
            )

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.seed, self.draws])

    def set_extra_state(self, state: Tensor) -> None:
        self.seed, self.draws = state.tolist()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # The stored history brings its own number of channels.
        for name in ("running_mean", "running_std"):
            if (stored := state_dict.get(prefix + name)) is not None:
                shape = self.num_domains, stored.shape[1]
                setattr(self, name, stored.new_empty(shape, device=self.seen.device))
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._all_seen = bool(self.seen.all())

    def extra_repr(self) -> str:
        return f"num_domains={self.num_domains}, momentum={self.momentum}, {self.sampler}"


def measure(images: Tensor, domains: Tensor, num_domains: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each domain's mean and standard deviation (Eq. 4), both N×C, and whether it is present."""
    dtype = torch.promote_types(images.dtype, torch.float32)
    wide = torch.float32 if images.is_mps else torch.float64  # Apple's GPUs have no float64.
    lines = images[..., None, None].flatten(2, max(images.ndim - 2, 2)).flatten(3)
    # A CPU takes a few images at a time, so that the second sum finds them in its cache.
    size = max(CACHED_VALUES // lines.shape[1:].numel(), 1) if images.is_cpu else len(images)
    # A variance from sums of squares loses digits. So float32 sums the squares of only one line of
    # pixels at a time, and the lines are added up in float64.
    pieces = [
        (piece.sum((2, 3), dtype=dtype), torch.linalg.vector_norm(piece, dim=3, dtype=dtype))
        for piece in lines.split(size)
    ]
    sums, norms = (torch.cat(column).to(wide) for column in zip(*pieces, strict=True))
    squares = norms.square_().sum(2)
    counts = torch.full_like(sums, lines.shape[2] * lines.shape[3])
    membership = domains == torch.arange(num_domains, device=domains.device)[:, None]
    totals = membership.to(wide) @ torch.stack([sums, squares, counts])
    if _is_distributed():
        distributed.all_reduce(totals)
    mean, mean_square = totals[:2] / totals[2].clamp_min(1)
    std = (mean_square - mean**2).clamp_min(SMALLEST_VARIANCE).sqrt()
    return mean.to(dtype), std.to(dtype), totals[2, :, 0] > 0


def restyle(images: Tensor, mean: Tensor, std: Tensor, new_mean: Tensor, new_std: Tensor) -> Tensor:
    """(x − μ)/σ · σ′ + μ′ (Eq. 9) as one multiply-add. Each statistic is shaped C or B×C."""
    scale = new_std / std
    shift = new_mean - mean * scale
    per_pixel = (..., *[None] * (images.ndim - 2))
    dtype = torch.promote_types(images.dtype, torch.float32)
    # A CPU vectorises the multiply-add only if at most one operand is constant along a row.
    shift = shift[per_pixel].to(dtype) + images.new_zeros(images.shape[-1])
    return torch.addcmul(shift, images, scale[per_pixel].to(dtype)).to(images.dtype)


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def image_styles(images: Tensor) -> Tensor:
    """B × 2C: each image's channel means and then deviations."""
    pixels = images.flatten(2).contiguous()
    mean = pixels.mean(dim=2)
    return torch.cat([mean, (pixels - mean[..., None]).square().mean(dim=2).sqrt()], dim=1)


def draw_on_device(
    sampler: StyleSampler, means: Tensor, stds: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """`sampler.draw` for tensors, which stay where they are."""
    count, channels = means.shape
    if sampler.mode != "jitter":
        return _combine(sampler.weights(count, rng), means, stds)
    edm_means, edm_stds = _combine(reference_weights(sampler, count), means, stds)
    spread, centre = torch.std_mean(torch.stack([edm_means, edm_stds.log()]), dim=1)
    noise = _beside(means, rng.standard_normal((2, channels)))
    mean, log_std = centre + spread * noise
    return mean, log_std.exp()


def _combine(weights: np.ndarray, means: Tensor, stds: Tensor) -> tuple[Tensor, Tensor]:
    # Not matrix products, which autocast and TF32 would round.
    m, v = _beside(means, weights).unsqueeze(-1)
    return (m * means).sum(-2), (v * stds**2).sum(-2).sqrt()


def _beside(tensor: Tensor, array: np.ndarray) -> Tensor:
    return upload(torch.as_tensor(array, dtype=tensor.dtype), tensor.device)
