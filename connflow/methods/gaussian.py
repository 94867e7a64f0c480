"""Signals as a multivariate Gaussian: z-scores, inverses, and the likelihood of volumes that were held out."""

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array

N_FOLDS = 5
FEWEST_TO_FOLD = 2 * N_FOLDS
#: Below this ratio of eigenvalues, an inverse would be made of the rounding error of float32 signals.
_SINGULAR = 1e-9


def standardise(values: Array) -> tuple[Array, Array, Array]:
    """Z-scores of the kept volumes x usable regions, their standard deviations, and which regions those are."""
    finite = np.isfinite(values)
    if not finite.all():
        values = values[finite.any(axis=1)]
    if len(values) < 3:
        raise InputError(f"The signals have {len(values)} usable volumes; a matrix needs at least 3.")
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
        scores = values - mean
        spread = np.sqrt(np.einsum("tr,tr->r", scores, scores) / len(scores))
        usable = spread > 1e-12 * np.abs(mean)
    if usable.sum() < 2:
        raise InputError("Fewer than 2 regions have a complete, varying signal, so there is no matrix.")
    if not usable.all():
        scores, spread = scores[:, usable], spread[usable]
    scores /= spread
    return scores, spread, usable


def correlation(scores: Array) -> Array:
    """Of volumes x regions z-scores. A column of zeros stands for a region that is uncorrelated with all others."""
    matrix = scores.T @ scores
    matrix /= len(scores)
    np.fill_diagonal(matrix, 1)
    return matrix


def check_length(scores: Array, fewest: int) -> None:
    if len(scores) < fewest:
        raise InputError(
            f"Cross-validation needs {fewest} usable volumes, not {len(scores)}; --min-time leaves out short runs."
        )


def hold_out(scores: Array, fold: int) -> tuple[Array, Array]:
    """All but one contiguous block of time, and that block; both standardised by the former alone."""
    check_length(scores, FEWEST_TO_FOLD)
    block = np.array_split(np.arange(len(scores)), N_FOLDS)[fold]
    training = np.delete(scores, block, axis=0)
    mean, spread = training.mean(axis=0), training.std(axis=0)
    spread[spread < 1e-9] = np.inf  # a region that varies only in the block has nothing to teach
    return (training - mean) / spread, (scores[block] - mean) / spread


def log_determinant(matrix: Array) -> float:
    """Minus infinity unless the symmetric matrix is positive definite."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
    return -np.inf if failed else 2 * float(np.log(factor.diagonal()).sum())


def log_likelihood(scores: Array, precision: Array) -> float:
    """Per volume, in nats. A column of zeros is a missing region, and must be uncorrelated in `precision`."""
    distance = np.vdot(scores @ precision, scores) / len(scores)
    return float(log_determinant(precision) - distance - scores.any(axis=0).sum() * np.log(2 * np.pi)) / 2


def inverse(matrix: Array, *, checked: bool = False) -> Array:
    """Of a positive definite matrix. `LinAlgError` if it is not or, when `checked`, is so only through rounding."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    if failed or (checked and not lapack.dpocon(factor, np.abs(matrix).sum(axis=0).max(), uplo="L")[0] >= _SINGULAR):
        raise np.linalg.LinAlgError("The matrix is singular.")
    root, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return root.T @ root


def padded(matrix: Array, present: Array) -> Array:
    """With rows and columns of NaN for the regions that are not `present`."""
    if present.all():
        return matrix
    whole = np.full((len(present),) * 2, np.nan)
    whole[np.ix_(present, present)] = matrix
    return whole


def among(matrix: Array, chosen: Array) -> Array:
    """The rows and columns of the regions that a mask chooses."""
    return matrix if chosen.all() else matrix[np.ix_(chosen, chosen)]
