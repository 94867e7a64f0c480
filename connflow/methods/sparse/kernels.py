"""One sweep of block coordinate ascent on the dual of the l21 problem.

Per run k, with correlation S, weight w, covariance W and regression coefficients B (row j predicts region j), the
dual maximises sum_k w log det W over W = S - U, subject to ||w U_ij|| <= alpha, the norm being taken across runs.
A row of W then follows from a group lasso regression of its region on the others (Friedman et al. 2008, for one run).
"""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel

_RELAXATION = 1.4
#: Rows of the gathered matrices are padded to this, so that the innermost loop has no scalar remainder.
_LANES = 32
_FIRST_EDGES = 96
_MOST_PASSES = 300
_MOST_ROUNDS = 10


@kernel
def sweep(
    samples: Array, covariances: Array, coefficients: Array, weights: Array, alpha: float, slack: float, stride: float
) -> None:
    """Update every row of `covariances` and `coefficients` (runs x regions x regions) in place.

    Each regression stops when its steps have shrunk by the factor `slack`; rows move `stride` times the way to their
    own optimum.
    """
    n_runs, size, _ = samples.shape
    gathered = np.zeros(n_runs * size * (size + _LANES), np.float32)
    gradient, diagonal = np.empty((n_runs, size)), np.ones(n_runs)
    values, starts = np.empty((size, n_runs)), np.empty((size, n_runs))
    squares, support, active = np.empty(size), np.empty(size), np.empty(size, np.uint64)
    length = np.sqrt(np.sum(weights**2))
    for region in range(size):
        tolerance = 0.0
        for attempt in range(_MOST_ROUNDS + 1):
            _gradient(samples, covariances, coefficients, weights, region, gradient, squares, support)
            count, entering, bar = 0, False, _entry_bar(squares, support, alpha)
            for other in range(size):
                if support[other] > 0 or squares[other] > bar:
                    active[count] = other
                    count += 1
                    entering |= support[other] == 0 and squares[other] > (alpha + tolerance * length) ** 2
            if attempt == _MOST_ROUNDS or (attempt > 0 and not entering):
                break
            width = -(-count // _LANES) * _LANES
            for run in range(n_runs):
                for row in range(count):
                    source, at = active[row], np.uint64((row * n_runs + run) * width)
                    for column in range(np.uint64(count)):
                        gathered[at + column] = covariances[run, source, active[column]]
                    values[row, run], starts[row, run] = coefficients[run, region, source], gradient[run, source]
            if n_runs > 1:
                _fit_diagonal(samples, covariances, weights, region, active[:count], values, starts, alpha, diagonal)
            tolerance = _regress(gathered, width, values[:count], starts, diagonal, weights, alpha, slack, tolerance)
            for run in range(n_runs):
                for row in range(count):
                    coefficients[run, region, active[row]] = values[row, run]
        _move_row(samples, covariances, weights, region, gradient, squares, support, alpha, stride)


@kernel
def _gradient(
    samples: Array,
    covariances: Array,
    coefficients: Array,
    weights: Array,
    region: int,
    gradient: Array,
    squares: Array,
    support: Array,
) -> None:
    """Fill in s - W b per run; and per edge, ||w (s - W b)||^2 and sum |b|."""
    n_runs, size, _ = samples.shape
    squares[:] = 0
    support[:] = 0
    for run in range(n_runs):
        own, row, sample = gradient[run], coefficients[run, region], samples[run, region]
        for other in range(size):
            own[other] = sample[other]
        for source in range(size):
            value = row[source]
            if value != 0:
                for other in range(size):
                    own[other] -= value * covariances[run, source, other]
        for other in range(size):
            squares[other] += (weights[run] * own[other]) ** 2
            support[other] += abs(row[other])
    squares[region] = 0


@kernel
def _entry_bar(squares: Array, support: Array, alpha: float) -> float:
    """From a cold start nearly every edge would enter, and leave again. So the support may at most double."""
    inside, largest = 0, 0.0
    for other in range(len(squares)):
        inside += support[other] > 0
        largest = max(largest, squares[other])
    bar = alpha**2
    for _ in range(100):
        waiting = 0
        for other in range(len(squares)):
            waiting += support[other] == 0 and squares[other] > bar
        if waiting <= max(inside, _FIRST_EDGES):
            return bar
        bar += (largest - bar) / 8
    return alpha**2


@kernel
def _fit_diagonal(
    samples: Array,
    covariances: Array,
    weights: Array,
    region: int,
    active: Array,
    values: Array,
    starts: Array,
    alpha: float,
    diagonal: Array,
) -> None:
    """Each run's diagonal precision d, which sets its share of the penalty, since an edge's precision is -d b.

    Given b, it solves  misfit d + load d^2 = 1.  The plain d = 1 / (residual variance) is only the start: on its own
    it swings from sweep to sweep when the other regions nearly determine this one.
    """
    n_runs = len(weights)
    misfit, load = np.ones(n_runs), np.zeros(n_runs)
    for row, other in enumerate(active):
        for run in range(n_runs):
            misfit[run] -= values[row, run] * (samples[run, region, other] + starts[row, run])
            load[run] += 2 * values[row, run] * (samples[run, region, other] - covariances[run, region, other])
    for run in range(n_runs):
        diagonal[run] = 1 / max(misfit[run] + load[run], 1e-12)
    for _ in range(4):
        load[:] = 0
        for row in range(len(active)):
            norm = 1e-300
            for run in range(n_runs):
                norm += (diagonal[run] * values[row, run]) ** 2
            share = 2 * alpha / np.sqrt(norm)
            for run in range(n_runs):
                load[run] += share * values[row, run] ** 2 / weights[run]
        for run in range(n_runs):
            diagonal[run] = 2 / max(misfit[run] + np.sqrt(misfit[run] ** 2 + 4 * load[run]), 1e-12)


@kernel
def _regress(
    gathered: Array,
    width: int,
    values: Array,
    starts: Array,
    diagonal: Array,
    weights: Array,
    alpha: float,
    slack: float,
    tolerance: float,
) -> float:
    """Coordinate descent on the active edges. Without a tolerance, the first pass sets one, which is returned."""
    count, n_runs = values.shape
    # Only the change in the gradient is float32, so that its error shrinks with the steps.
    change, targets = np.zeros(n_runs * width, np.float32), np.empty(n_runs)
    order, state, penalty = np.arange(count), np.uint64(1), alpha * _RELAXATION
    for _ in range(_MOST_PASSES):
        largest = 0.0
        for turn in range(count):
            # In a fixed order, a signal that all regions share makes descent up to twenty times slower.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = turn + np.int64(((state >> np.uint64(32)) * np.uint64(count - turn)) >> np.uint64(32))
            edge = order[pick]
            order[pick], order[turn] = order[turn], edge
            if n_runs == 1:
                target = values[edge, 0] + _RELAXATION * (starts[edge, 0] + change[edge])
                targets[0] = target - min(max(target, -penalty), penalty)
            else:
                for run in range(n_runs):
                    targets[run] = values[edge, run] + _RELAXATION * (starts[edge, run] + change[run * width + edge])
                _shrink_together(targets, values[edge], diagonal, weights, penalty)
            for run in range(n_runs):
                step = targets[run] - values[edge, run]
                if step != 0:
                    values[edge, run], largest = targets[run], max(largest, abs(step))
                    single, into, at = (
                        np.float32(step),
                        np.uint64(run * width),
                        np.uint64((edge * n_runs + run) * width),
                    )
                    for other in range(np.uint64(width)):
                        change[into + other] -= single * gathered[at + other]
        if tolerance == 0:
            tolerance = max(slack * min(largest, 0.4 * alpha / np.sqrt(np.sum(weights**2))), 1e-13)
        if largest < tolerance:
            break
    return tolerance


@kernel
def _shrink_together(targets: Array, before: Array, diagonal: Array, weights: Array, penalty: float) -> None:
    """The group's soft threshold. The norm of the edge across runs has no closed form, so Newton's method finds it."""
    reach = norm = 0.0
    for run in range(len(targets)):
        reach += (weights[run] * targets[run]) ** 2
        norm += (diagonal[run] * before[run]) ** 2
    if reach <= penalty**2:
        targets[:] = 0
        return
    norm = np.sqrt(norm)
    for _ in range(20):
        total = slope = 0.0
        for run in range(len(targets)):
            share = weights[run] / (weights[run] * norm + penalty * diagonal[run])
            term = (diagonal[run] * targets[run] * share) ** 2
            total += term
            slope += term * share
        step = total * (np.sqrt(total) - 1) / slope
        norm = max(norm + step, 0.0)
        if abs(step) <= 0.05 * norm:
            break
    for run in range(len(targets)):
        targets[run] *= weights[run] * norm / (weights[run] * norm + penalty * diagonal[run])


@kernel
def _move_row(
    samples: Array,
    covariances: Array,
    weights: Array,
    region: int,
    gradient: Array,
    squares: Array,
    support: Array,
    alpha: float,
    stride: float,
) -> None:
    """Edges in the support go exactly onto their constraint, which makes the gap quadratic in what error is left."""
    n_runs, size, _ = samples.shape
    squares[:] = 0
    for run in range(n_runs):
        for other in range(size):
            before = samples[run, region, other] - covariances[run, region, other]
            gradient[run, other] = before + stride * (gradient[run, other] - before)
            squares[other] += (weights[run] * gradient[run, other]) ** 2
    for other in range(size):
        bound = squares[other] > (0 if support[other] > 0 else alpha**2)
        squares[other] = alpha / np.sqrt(squares[other]) if bound else 1.0
    for run in range(n_runs):
        for other in range(size):
            value = samples[run, region, other] - gradient[run, other] * squares[other]
            covariances[run, region, other] = covariances[run, other, region] = value
        covariances[run, region, region] = 1
