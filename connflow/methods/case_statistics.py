"""The single-case t statistic, and its null from leaving out each control in turn."""

from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError
from connflow.labeled import Array
from connflow.methods.linear_model import false_discovery_rate

FEWEST_CONTROLS = 5
EDGE_COLUMNS = pd.Index(["n", "effect", "t", "p", "p_fdr", "p_fwe"])
_ALPHA = 0.05
#: Among fewer edges, a person's spread would be the finding itself.
_FEWEST_EDGES_TO_SCALE = 10


class ControlNull:
    """The t values that controls (people x edges, NaN where missing) get when each is tested against the others."""

    def __init__(self, controls: Array) -> None:
        known = np.isfinite(controls)
        self._counts = known.sum(axis=0)
        n = np.where(self._counts >= FEWEST_CONTROLS, self._counts, np.nan)
        self._mean = controls.sum(axis=0, where=known) / n
        own = np.square(controls - self._mean)
        squares = own.sum(axis=0, where=known)
        squares[~(squares > 1e-20)] = np.nan
        self._error = np.sqrt(squares / (n - 1) * (1 + 1 / n))
        own *= n / (n - 1)
        t = np.sqrt(own * (n - 2) / np.maximum(squares - own, 1e-12 * squares))
        if not np.isfinite(t).any(axis=1).all():
            raise InputError(
                "No edge varies between the controls. Check that their files differ; if their regions are hardly "
                'correlated, shrinkage has removed all edges, and estimator = "empirical" keeps them.'
            )
        self._scaled = np.isfinite(squares).sum() >= _FEWEST_EDGES_TO_SCALE
        self._spreads = _spread(t)
        t /= self._divisor(self._spreads[:, None])
        self.maxima = np.sort(np.nanmax(t, axis=1))
        self._pooled = np.sort(t[~np.isnan(t)])

    def _divisor(self, spread: Any) -> Any:
        """Noisier or fewer scans are further from the controls at every edge, which is no finding about any one."""
        return spread / np.median(self._spreads) if self._scaled else 1

    def test(self, case: Array) -> tuple[Array, dict[str, Any]]:
        """Edges x (n, effect, t, p, p_fdr, p_fwe), and the case's row of the summary."""
        effect = case - self._mean
        t = effect / self._error
        tested, spread = np.isfinite(t), _spread(t)
        statistic = np.abs(t) / self._divisor(spread)
        p, p_fwe = (np.where(tested, _tail(null, statistic), np.nan) for null in (self._pooled, self.maxima))
        p_fdr, p_fwe = false_discovery_rate(p), np.maximum(p_fwe, p)
        row = {
            "n_edges": tested.sum(),
            "n_fwe": np.sum(p_fwe <= _ALPHA),
            "n_fdr": np.sum(p_fdr <= _ALPHA),
            "max_abs_t": np.nanmax(np.abs(t)),
            "statistic": np.nanmax(statistic),
            "p_fwe": np.nanmin(p_fwe),
            "spread": spread / np.median(self._spreads),
            "p_spread": _tail(np.sort(self._spreads), spread),
        }
        return np.column_stack([self._counts, effect, t, p, p_fdr, p_fwe]), row


def _spread(t: Array) -> Any:
    return np.maximum(np.nanquantile(np.abs(t), 0.75, axis=-1), 1e-6)


def _tail(null: Array, values: Any) -> Any:
    """The share of a sorted null that is at least as large, counting the value itself and ties within rounding."""
    return (1 + len(null) - np.searchsorted(null, values * (1 - 1e-6))) / (1 + len(null))
