"""Maximum likelihood for GARCH(1,1) and DCC: thousands of small problems, solved side by side.

Parameters are squared sines of angles, which makes an optimum on a bound an ordinary one. The likelihood often has
several peaks, so Newton's method starts from each that a grid shows.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from connflow.labeled import Array

#: The bound on a + b.
PERSISTENCE = 0.9999
SMALLEST_OMEGA = 1e-6
_REACTIONS = np.array([0.001, 0.008, 0.025, 0.06, 0.15, 0.35, 0.7])
_MEMORIES = np.array([0.01, 0.25, 0.5, 0.7, 0.83, 0.91, 0.96, 0.985, 0.998])
_DIFFERENCE, _LONGEST_STEP, _TOLERANCE = 2e-5, 0.25, 1e-7

#: From angles (trials x problems x parameters) and the problems' numbers, to costs (trials x problems).
Cost = Callable[[Array, Array], Array]


class Fit(NamedTuple):
    parameters: Array
    """Parameters x problems."""
    cost: Array
    converged: Array


def fit_garch(signals: Array, kept: Array, lag: int, max_iter: int) -> Fit:
    """Omega, alpha and beta of each row of `signals`, which have unit variance and zeros in the gaps."""
    from connflow.methods.dynamics.dcc_kernels import garch_costs

    def parameters(angles: Array) -> Array:
        return np.array([SMALLEST_OMEGA + angles[..., 2] ** 2, *_weights(angles)])

    grid = _grid()
    # With a long memory, a level other than the sample's follows a drift in variance.
    omegas = [level * (1 - _weights(grid).sum(axis=0)) for level in (0.2, 0.7, 1, 1.4, 3)]
    grid = np.hstack([np.dstack([grid, np.sqrt(omega)]) for omega in omegas])

    def cost(angles: Array, which: Array) -> Array:
        return garch_costs(signals, kept, lag, which, *parameters(angles))

    # The grid is too coarse in omega to show every peak, and there are few signals: start from all its rows.
    angles, *rest = _minimise(cost, grid, len(signals), max_iter, every_row=True)
    return Fit(parameters(angles), *rest)


def fit_pairs(signals: Array, kept: Array, lag: int, sources: Array, targets: Array, max_iter: int) -> Fit:
    """a and b of each pair of rows of the standardised `signals`."""
    from connflow.methods.dynamics.dcc_kernels import pair_costs

    def cost(angles: Array, which: Array) -> Array:
        return pair_costs(signals, kept, lag, sources[which], targets[which], *_weights(angles))

    angles, *rest = _minimise(cost, _grid(), len(sources), max_iter)
    return Fit(_weights(angles), *rest)


def _weights(angles: Array) -> Array:
    a = PERSISTENCE * np.sin(angles[..., 0]) ** 2
    return np.array([a, (PERSISTENCE - a) * np.sin(angles[..., 1]) ** 2])


def _grid() -> Array:
    """Memories x reactions x angles."""
    return np.arcsin(np.sqrt(np.dstack(np.meshgrid(_REACTIONS, _MEMORIES))))


def _minimise(
    cost: Cost, grid: Array, size: int, max_iter: int, *, every_row: bool = False
) -> tuple[Array, Array, Array]:
    """Each problem's best angles, their cost, and whether the search that found them converged."""
    everything = np.arange(size)
    costs = np.array([cost(row[:, None].repeat(size, axis=1), everything) for row in grid])
    profile = np.pad(costs.min(axis=1), ((1, 1), (0, 0)), constant_values=np.inf)
    peaks = (profile[1:-1] < profile[:-2]) & (profile[1:-1] <= profile[2:])
    problems, rows = np.nonzero((peaks | every_row).T)
    angles, values = grid[rows, costs.argmin(axis=1)[rows, problems]], profile[rows + 1, problems]
    converged = _descend(cost, problems, angles, values, max_iter)
    order = np.lexsort((values, problems))
    best = order[np.searchsorted(problems[order], everything)]
    return angles[best], values[best], converged[best]


def _descend(cost: Cost, problems: Array, angles: Array, values: Array, max_iter: int) -> Array:
    """Newton's method in a trust region. Updates `angles` and `values`, and returns which searches converged."""
    active, radius = np.arange(len(problems)), np.full(len(problems), _LONGEST_STEP)
    for _ in range(max_iter):
        gradient, hessian = _derivatives(cost, problems[active], angles[active], values[active])
        curvatures, directions = np.linalg.eigh(hessian)
        slopes, limit = np.einsum("npd,np->nd", directions, gradient), radius[active, None]
        # Along a direction that curves down, go to the limit: a saddle on a bound has no slope to follow.
        lengths = np.where(curvatures > 0, np.minimum(np.abs(slopes) / np.maximum(curvatures, 1e-12), limit), limit)
        promised = (np.abs(slopes) * lengths - curvatures * lengths**2 / 2).sum(axis=1)
        going = promised > _TOLERANCE
        active, step = active[going], np.einsum("npd,nd->np", directions, -np.copysign(lengths, slopes))[going]
        if not len(active):
            break
        trials = angles[active] + np.array([1, 0.25])[:, None, None] * step
        found = cost(trials, problems[active])
        best = found.argmin(axis=0), np.arange(len(active))
        better = found[best] < values[active]
        angles[active[better]], values[active[better]] = trials[best][better], found[best][better]
        scaling = np.where(better, np.where(best[0] == 0, 2, 0.5), 0.1)
        radius[active] = np.minimum(scaling * lengths[going].max(axis=1), _LONGEST_STEP)
    return ~np.isin(np.arange(len(problems)), active)


def _derivatives(cost: Cost, problems: Array, angles: Array, values: Array) -> tuple[Array, Array]:
    """The gradient and Hessian, by finite differences."""
    size = angles.shape[1]
    steps, pairs = _DIFFERENCE * np.eye(size), list(combinations(range(size), 2))
    offsets = np.vstack([steps, -steps, *(steps[i] + steps[j] for i, j in pairs)])
    ahead, behind, across = np.split(cost(angles + offsets[:, None], problems) - values, [size, 2 * size])
    hessian = np.eye(size) * (ahead + behind).T[:, None]
    for (i, j), change in zip(pairs, across, strict=True):
        hessian[:, i, j] = hessian[:, j, i] = change - ahead[i] - ahead[j]
    return (ahead - behind).T / (2 * _DIFFERENCE), hessian / _DIFFERENCE**2
