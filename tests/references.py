"""The sparse problems as their definitions and as other libraries state them. Benchmarks use these too."""

import contextlib
import io

import numpy as np


def correlations(runs):
    """Each run's correlation matrix, and its share of all volumes."""
    lengths = np.array([len(run) for run in runs])
    return np.array([np.corrcoef(run.T) for run in runs]), lengths / lengths.sum()


def objective(runs, precisions, alpha):
    samples, weights = correlations(runs)
    precisions = np.reshape(precisions, samples.shape)
    if np.linalg.eigvalsh(precisions).min() <= 0:
        return np.inf
    norms = np.linalg.norm(precisions, axis=0)
    misfit = np.einsum("kij,kij->k", samples, precisions) - np.linalg.slogdet(precisions)[1]
    return weights @ misfit + alpha * (norms.sum() - norms.trace())


def kkt_violation(runs, precisions, alpha):
    """The largest distance of the likelihood's gradient from a subgradient of the penalty."""
    samples, weights = correlations(runs)
    precisions = np.reshape(precisions, samples.shape)
    gradient = weights[:, None, None] * (np.linalg.inv(precisions) - samples)
    norms = np.linalg.norm(precisions, axis=0)
    wanted = alpha * precisions / np.where(norms > 0, norms, 1) * (1 - np.eye(len(norms)))
    distance = np.linalg.norm(gradient - wanted, axis=0)
    return np.where(norms > 0, distance, distance - alpha).max()


def gglasso_single(sample, alpha, start=None, **options):
    from gglasso.solver.single_admm_solver import ADMM_SGL

    first = start or {"Omega": np.eye(len(sample)), "Theta": np.array([]), "X": np.array([])}
    with contextlib.redirect_stdout(io.StringIO()):
        return ADMM_SGL(sample, alpha, first["Omega"], first["Theta"], first["X"], **options)[0]


def gglasso_group(runs, alpha, **options):
    """For runs of one length. gglasso sums the runs' likelihoods where connflow averages them."""
    from gglasso.solver.admm_solver import ADMM_MGL

    samples, _ = correlations(runs)
    start = np.array([np.eye(samples.shape[1])] * len(runs))
    with contextlib.redirect_stdout(io.StringIO()):
        return ADMM_MGL(samples, 1e-12, alpha * len(runs), "GGL", start, **options)[0]["Theta"]


def time_folds(signals):
    """Five contiguous blocks, as (training, held out), both standardised by the training volumes."""
    for block in np.array_split(np.arange(len(signals)), 5):
        training = np.delete(signals, block, axis=0)
        yield tuple((part - training.mean(axis=0)) / training.std(axis=0) for part in (training, signals[block]))


def held_out_score(signals, precision):
    from scipy.stats import multivariate_normal

    return multivariate_normal(cov=np.linalg.inv(precision)).logpdf(signals).mean()


def gglasso_cross_validation(signals, patience=16, **options):
    """The grid of alphas, and the mean held-out log-likelihood of each until it has fallen `patience` times."""
    alphas = np.abs(np.triu(np.corrcoef(signals.T), 1)).max() * np.geomspace(1, 0.01, 16)
    folds = [(np.corrcoef(training.T), held_out) for training, held_out in time_folds(signals)]
    curve, solutions = [], [None] * 5
    for alpha in alphas:
        solutions = [
            gglasso_single(fold[0], alpha, start, **options) for fold, start in zip(folds, solutions, strict=True)
        ]
        curve.append(
            np.mean([held_out_score(fold[1], fit["Omega"]) for fold, fit in zip(folds, solutions, strict=True)])
        )
        if len(curve) - np.argmax(curve) > patience:
            break
    return alphas, np.array(curve)
