import numpy as np
import pytest
import torch
from scipy import integrate, stats

from edm_train.augment.edm import draw_on_device
from edm_train.base.errors import InputError
from edm_train.styles import Style, StyleSampler, dominant_dirichlet, extrapolation_weights
from tests.edm_train.augment.literal_edm import draw_by_rejection

SOURCES = Style(
    np.array([[0.0, 1.0], [0.5, -1.0], [2.0, 0.3]]), np.array([[1.0, 0.5], [1.4, 0.8], [0.7, 1.1]])
)


def draws(sampler, count=1500, seed=0):
    rng = np.random.default_rng(seed)
    styles = [sampler.draw(SOURCES, rng) for _ in range(count)]
    return np.array([s.mean for s in styles]), np.array([s.std for s in styles])


def same_law(first, second):
    return stats.ks_2samp(first, second).pvalue > 1e-3


@pytest.mark.parametrize(("count", "alpha", "eta"), [(2, 0.5, 0.9), (3, 0.5, 0.9), (4, 2.0, 0.45)])
def test_the_exact_draw_has_the_law_of_rejection_sampling(count, alpha, eta):
    rng = np.random.default_rng(0)
    exact = np.array([dominant_dirichlet(count, alpha, eta, rng) for _ in range(1500)])
    for dominant in (0, count - 1):
        plain = np.array([draw_by_rejection(count, dominant, alpha, eta, rng) for _ in range(1500)])
        assert all(same_law(exact[:, dominant, i], plain[:, i]) for i in range(count))
    assert abs(np.corrcoef(exact[:, 0, 0], exact[:, 1, 1])[0, 1]) < 0.08


@pytest.mark.parametrize(("count", "alpha"), [(64, 0.5), (1000, 0.5), (20, 60.0)])
def test_thin_tails_follow_the_truncated_density(count, alpha):
    rng = np.random.default_rng(0)
    shares = [dominant_dirichlet(count, alpha, 0.9, rng) for _ in range(3000 // count)]
    rest = 1 - np.concatenate([matrix.diagonal() for matrix in shares])
    grid = np.linspace(0.02, 0.1, 200_001)
    log_density = ((count - 1) * alpha - 1) * np.log(grid) + (alpha - 1) * np.log1p(-grid)
    cdf = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    assert stats.kstest(rest, lambda t: np.interp(t, grid, cdf / cdf[-1])).pvalue > 1e-3
    assert np.allclose(shares[0].sum(axis=1), 1)


def test_a_source_is_the_mix_of_its_supported_domain_and_the_others():
    shares = dominant_dirichlet(3, 0.5, 0.6, np.random.default_rng(1))
    supported = extrapolation_weights(3, 0.5, 0.6, np.random.default_rng(1)) @ SOURCES.mean
    for n in range(3):
        ingredients = SOURCES.mean.copy()
        ingredients[n] = supported[n]
        assert shares[n] @ ingredients == pytest.approx(SOURCES.mean[n])


def test_only_extrapolation_leaves_the_sources_range():
    def share_outside(mode):
        means, _ = draws(StyleSampler(mode), 400)
        return ((means < SOURCES.mean.min(0)) | (means > SOURCES.mean.max(0))).any(1).mean()

    assert 0 == share_outside("inter") < share_outside("edm") < share_outside("edm-wide")


def test_edm_wide_takes_mean_and_contrast_from_independent_draws():
    means, stds = draws(StyleSampler("edm-wide", eta=0.123))
    assert same_law(means[:, 0], draws(StyleSampler(eta=0.5), seed=1)[0][:, 0])
    assert same_law(stds[:, 0], draws(StyleSampler(eta=0.9), seed=2)[1][:, 0])
    assert abs(np.corrcoef(means[:, 0], stds[:, 0])[0, 1]) < 0.08


def test_jitter_has_edms_spread_and_none_of_its_geometry():
    edm, jitter = (
        np.hstack([means, np.log(stds)])
        for means, stds in (draws(StyleSampler(mode)) for mode in ("edm", "jitter"))
    )
    assert jitter.mean(0) == pytest.approx(edm.mean(0), abs=0.06)
    assert jitter.std(0) == pytest.approx(edm.std(0), rel=0.08)
    between_columns = np.triu_indices(4, 1)
    assert abs(np.corrcoef(jitter.T)[between_columns]).max() < 0.09
    assert abs(np.corrcoef(edm.T)[between_columns]).max() > 0.4


@pytest.mark.parametrize(
    "bad", [{"eta": 1}, {"eta": 0}, {"eta": np.nan}, {"alpha_extra": 0}, {"mode": "emd"}]
)
def test_impossible_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        StyleSampler(**bad)


@pytest.mark.parametrize("mode", ["edm", "inter", "edm-wide", "jitter"])
def test_the_trainer_and_the_estimates_draw_the_same_styles(mode):
    sampler, (means, stds) = StyleSampler(mode), np.random.default_rng(0).uniform(0.2, 1, (2, 4, 3))
    style = sampler.draw(Style(means, stds), np.random.default_rng(1))
    mean, std = draw_on_device(sampler, *map(torch.tensor, (means, stds)), np.random.default_rng(1))
    assert [*style.mean, *style.std] == pytest.approx([*mean.tolist(), *std.tolist()])
