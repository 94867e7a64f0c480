"""Dynamic conditional correlation (Engle 2002), fitted pair by pair as in Lindquist et al. 2014."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from connflow.errors import Excluded, InputError, counted
from connflow.labeled import Array, LabeledArray
from connflow.methods.dynamics.dcc_fit import Fit, fit_garch, fit_pairs
from connflow.methods.dynamics.equal_length import first_seconds
from connflow.methods.dynamics.series import TimedSignals, as_square, variability
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Iterations, Method, NonNegative, Positive

_FEWEST_FORECASTS = 25
_ROWS_PER_COEFFICIENT = 5
_LARGEST_CORRELATION = np.float32(1 - 1e-7)


class ConditionalCorrelation(NamedTuple):
    variability: LabeledArray
    """Regions x regions: the standard deviation of Fisher z over time."""
    windows: LabeledArray
    """Windows x edges: Fisher z."""
    weights: LabeledArray
    """(a, b) x regions x regions, per volume. Where a is 0 the correlation is constant, and b is NaN."""
    garch: LabeledArray
    """Regions x (omega, alpha, beta), for signals of unit variance."""


class DCC(Method):
    """A correlation for each volume, without a window: each pair's own data decide how fast it may change.

    The textbook model, `horizon = 0` and `ar_order = 0`, takes the smoothness of BOLD for changing correlation.
    """

    horizon: NonNegative = 6.0
    """The model is fitted to forecast this many seconds ahead, and at least one volume. Keep it near or above
    1 / (2 x the low-pass cut-off), within which volumes repeat each other."""
    ar_order: Annotated[int, Ge(0), Le(8)] = 2
    """Prewhitening: each signal is regressed on its own values 1 to this many horizons earlier. 0 turns it off."""
    step: Annotated[float, Ge(0.1)] | None = None
    """Seconds between the windows that are saved, each of which is the nearest volume. By default, every volume."""
    duration: Positive | None = None
    """Use this many seconds of each run's kept volumes, and exclude shorter runs. Chance variability is larger in
    short runs, so set it if length differs between groups."""
    max_iter: Iterations = 200
    """The most Newton steps for one region or pair."""

    @one_blas_thread()
    def compute(self, timeseries: Any, *, repetition_time: float | None = None) -> ConditionalCorrelation:
        """Volumes x regions in. Empty rows carry no weight; a constant region, or a copy of another, gives NaN."""
        from connflow.methods.dynamics.dcc_kernels import fill_correlations, garch_variances

        self.check_parameters()
        run = first_seconds(timeseries, repetition_time, self.duration)
        kept, lag = run.kept, max(int(self.horizon / run.repetition_time + 0.5), 1)
        if kept.sum() < _FEWEST_FORECASTS * lag:
            raise Excluded(
                f"The run has {kept.sum() * run.repetition_time:g} s of usable data, but DCC needs "
                f"{_FEWEST_FORECASTS} horizons, or {_FEWEST_FORECASTS * lag * run.repetition_time:g} s; "
                "do without this run or, if it was not low-passed, shorten horizon."
            )
        volumes = self._volumes(run)
        values = run.allocate(len(volumes), np.float32)

        signals = prewhiten(run.filled()[:, run.usable], kept, lag, self.ar_order).T.copy()
        garch = fit_garch(signals, kept, lag, self.max_iter)
        for signal, parameters in zip(signals, garch.parameters.T, strict=True):
            signal /= np.sqrt(garch_variances(signal, kept, lag, *parameters))
        residuals = np.zeros((len(run.usable), len(kept)))
        residuals[run.usable] = signals

        sources, targets = np.triu_indices(len(residuals), 1)
        lengths = np.linalg.norm(residuals, axis=1)
        fitted = np.abs(residuals @ residuals.T)[sources, targets] < (1 - 1e-9) * lengths[sources] * lengths[targets]
        if not fitted.any():
            raise InputError("The regions are all copies of one signal, so no correlation can change.")
        pairs = fit_pairs(residuals, kept, lag, sources[fitted], targets[fitted], self.max_iter)
        weights = np.zeros((2, len(fitted)))
        # The search only ever nears a = 0, where b means nothing.
        weights[:, fitted] = pairs.parameters * (pairs.parameters[0] > 1e-6)
        fill_correlations(residuals, kept, sources, targets, weights[0], weights[1], volumes, values)
        np.arctanh(np.clip(values, -_LARGEST_CORRELATION, _LARGEST_CORRELATION, out=values), out=values)
        values[:, ~fitted] = weights[:, ~fitted] = np.nan

        about = _describe_fit(garch, pairs) | {
            "Horizon": lag * run.repetition_time,
            "NumberOfVolumes": int(kept.sum()),
            "ShareConstant": float(np.mean(weights[0, fitted] == 0)),
        }
        weights[1, weights[0] == 0] = np.nan
        windows = run.as_windows(
            values,
            ~kept[volumes],
            start=run.repetition_time / 2,
            step=self.step or run.repetition_time,
            length=run.repetition_time,
            Scale="fisher_z",
            RelationshipMeasure="dynamic conditional correlation",
            Windowing={"method": "dcc", "horizon": self.horizon, "ar_order": self.ar_order, "step": self.step},
            **about,
        )
        spread = variability(windows)
        # Many edges are exactly 0, which least squares alone tests too liberally in unequal groups.
        spread.metadata.update(about, Sparse=True)
        return ConditionalCorrelation(spread, windows, *_parameter_tables(run, weights, garch, about))

    def _volumes(self, run: TimedSignals) -> Array:
        stride = (self.step or run.repetition_time) / run.repetition_time
        volumes = np.floor(np.arange(0, len(run.kept) - 0.5, stride) + 0.5).astype(int)
        if run.kept[volumes].sum() < 2:
            raise Excluded(f"A step of {self.step:g} s meets fewer than 2 kept volumes of this run; shorten step.")
        return volumes


def prewhiten(signals: Array, kept: Array, lag: int, order: int) -> Array:
    """Each column's residual, of unit variance, from its own values `lag`, 2 `lag` ... `order` x `lag` rows back.

    A row near a gap or the start is predicted from those of these values that it has.
    """
    earlier = np.arange(len(kept))[:, None] - lag * np.arange(1, order + 1)
    known = (earlier >= 0) & kept[np.maximum(earlier, 0)]
    residuals = np.zeros(signals.shape)
    for pattern in np.unique(known[kept], axis=0):
        lags = np.flatnonzero(pattern)
        while (rows := kept & known[:, lags].all(axis=1)).sum() < _ROWS_PER_COEFFICIENT * (len(lags) + 1):
            lags = lags[:-1]
        past = signals[earlier[rows][:, lags]]
        # The ridge keeps a pure sinusoid, which its past predicts exactly, from leaving nothing.
        gram = np.einsum("tir,tjr->rij", past, past) + 1e-6 * np.eye(len(lags))
        slopes = np.linalg.solve(gram, np.einsum("tir,tr->ri", past, signals[rows])[..., None])[..., 0]
        errors = signals[rows] - np.einsum("tir,ri->tr", past, slopes)
        own = (known[rows] == pattern).all(axis=1)
        residuals[np.flatnonzero(rows)[own]] = errors[own] / np.sqrt(np.mean(errors**2, axis=0) + 1e-30)
    return residuals / np.sqrt((residuals**2).sum(axis=0) / kept.sum())


def _describe_fit(garch: Fit, pairs: Fit) -> dict[str, Any]:
    regions, edges = int((~garch.converged).sum()), int((~pairs.converged).sum())
    note = f"DCC did not converge for {counted(regions, 'region')} and {counted(edges, 'edge')}; raise max_iter."
    return {
        "Converged": not regions + edges,
        "UnconvergedRegions": regions,
        "UnconvergedEdges": edges,
        "Notes": [note] if regions + edges else [],
    }


def _parameter_tables(
    run: TimedSignals, weights: Array, garch: Fit, about: dict[str, Any]
) -> tuple[LabeledArray, LabeledArray]:
    names, about = run.source.columns, run.source.inherited() | about | {"Scale": "linear"}
    table = np.full((len(names), 3), np.nan)
    table[run.usable] = garch.parameters.T
    return (
        LabeledArray(
            as_square(weights, len(names)),
            ("parameter", "region", "region"),
            {"parameter": pd.Index(["a", "b"]), "region": names},
            about | {"RelationshipMeasure": "DCC weights", "Sparse": True},
        ),
        LabeledArray(
            table, ("region", "parameter"), {"region": names, "parameter": pd.Index(["omega", "alpha", "beta"])}, about
        ),
    )
