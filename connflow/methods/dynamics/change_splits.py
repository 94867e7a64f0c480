"""Testing whether a stretch of signals has one covariance matrix or two."""

from typing import NamedTuple

import numpy as np

from connflow.labeled import Array

#: The autocovariance is tapered to nothing at this many samples' distance.
_LONGEST_LAG = 40
#: What a filter took out is not brought back: no eigenvalue counts as less than this share of their mean.
_FLOOR = 0.05
#: Each side of a split is shrunk towards the whole, which counts as this share of the shortest segment.
PRIOR = 0.5
_BATCH = 128


class Split(NamedTuple):
    gains: Array
    """Of each place, from the first that is allowed."""
    null: Array
    """The best gain of each surrogate."""

    @property
    def p(self) -> float:
        return float((1 + np.sum(self.null >= self.gains.max() - 1e-9)) / (1 + len(self.null)))

    @property
    def z(self) -> float:
        """NaN for copies of one signal, where nothing can change."""
        spread = self.null.std()
        return float((self.gains.max() - self.null.mean()) / spread) if spread > 1e-9 else np.nan


def independent_samples(signals: Array, kept: Array, size: int) -> Array:
    """Sums of `size` successive kept volumes, whitened in time by the autocovariance that the regions share.

    `signals` are standardised, with zeros in the gaps. Volumes that are left over at the end are not used.
    Without this step, the principal components of many smooth signals gather wherever the run is least interrupted,
    which looks like a change, and which surrogates do not imitate.
    """
    from scipy.signal.windows import parzen

    volumes = np.flatnonzero(kept)[: kept.sum() // size * size].reshape(-1, size)
    longest = min(_LONGEST_LAG * size, len(kept))
    autocovariance = np.zeros(len(kept))
    for lag, taper in enumerate(parzen(2 * longest - 1)[longest - 1 :]):
        pairs = np.sum(kept[lag:] & kept[: len(kept) - lag])
        autocovariance[lag] = taper * np.vdot(signals[lag:], signals[: len(kept) - lag]) / max(pairs, 1)
    covariance = sum(autocovariance[np.abs(one[:, None] - other)] for one in volumes.T for other in volumes.T)
    values, vectors = np.linalg.eigh(covariance)
    # The symmetric root is the one that moves each sample least in time.
    whitening = vectors / np.sqrt(np.maximum(values, _FLOOR * values.mean())) @ vectors.T
    return whitening @ signals[volumes].sum(axis=1)


def principal_scores(signals: Array, n_components: int) -> Array:
    """Samples x the leading components, with the identity as their covariance.

    Samples are brought to one length, so that a burst, or a gain that all regions share, is not taken for a change.
    """
    centred = signals - signals.mean(axis=0)
    centred /= np.maximum(centred.std(axis=0), 1e-6)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-100)
    left, sizes, _ = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)
    rank = max(int(np.sum(sizes > 1e-6 * sizes[0])), 1)
    return left[:, : min(n_components, rank)] * np.sqrt(len(signals))


def score_splits(
    signals: Array, shortest: int, n_components: int, n_surrogates: int, rng: np.random.Generator
) -> Split:
    """The gain in fit (n log det of the shrunk covariance) from each split, and the best of it in each surrogate.

    Surrogates turn each frequency by one angle in all regions. That keeps the covariance, so their principal
    components are the surrogates of the data's, and choosing components by the data costs no false positives.
    """
    from connflow.methods.dynamics.change_kernels import split_gains

    scores, prior = principal_scores(signals, n_components), PRIOR * shortest
    spectrum, null = np.fft.rfft(scores, axis=0)[..., None], []
    for done in range(0, n_surrogates, _BATCH):
        turns = np.exp(2j * np.pi * rng.random((min(_BATCH, n_surrogates - done), len(spectrum)))).T
        if len(scores) % 2 == 0:  # the highest frequency is real, and can only change sign
            turns[-1] = np.sign(turns[-1].real)
        surrogates = np.fft.irfft(spectrum * turns[:, None], len(scores), axis=0)
        null.append(split_gains(np.ascontiguousarray(surrogates), shortest, prior).max(axis=0))
    return Split(split_gains(scores[..., None].copy(), shortest, prior)[:, 0], np.concatenate(null))
