"""How far to trust Markov chains. Each function takes one quantity's draws, with a row for each chain.

From Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and localization".
"""

import numpy as np
from scipy import stats


def _halves(draws: np.ndarray) -> np.ndarray:
    """Each half of a chain as a chain of its own, so that a drift shows as a disagreement."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    return stats.norm.ppf((stats.rankdata(draws).reshape(draws.shape) - 3 / 8) / (draws.size + 1 / 4))


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """That within a chain, and an estimate of the target's that also counts how far apart the chains are."""
    return chains.var(1, ddof=1).mean(), chains.var(1).mean() + chains.mean(1).var(ddof=1)


def _effective_size(chains: np.ndarray) -> float:
    length, (within, overall) = chains.shape[1], _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * length)) ** 2
    covariance = np.fft.irfft(power)[:, : length // 2 * 2].mean(0) / (length - 1)
    # Geyer's rule: sums of neighbouring autocorrelations are positive and fall, and the rest is noise.
    pairs = (1 - (within - covariance) / overall).reshape(-1, 2).sum(1)
    time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1
    return chains.size / max(time, 1 / np.log10(chains.size))


def r_hat(draws: np.ndarray) -> float:
    """Split, rank-normalised R-hat: the worse of that for location and that for scale. Aim for under 1.01."""
    pairs = (_variances(_normal_scores(_halves(x))) for x in (draws, np.abs(draws - np.median(draws))))
    return max(np.sqrt(overall / within) for within, overall in pairs)


def effective_size(draws: np.ndarray) -> float:
    """How many independent draws would tell as much about the bulk of the distribution."""
    return _effective_size(_normal_scores(_halves(draws)))


def monte_carlo_error(draws: np.ndarray) -> float:
    """The standard error of the mean."""
    return draws.std(ddof=1) / np.sqrt(_effective_size(_halves(draws)))
