"""Whether connectivity varies more than it would if it were constant."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge, Le
from scipy.special import ndtri

from connflow.errors import Excluded, InputError, counted
from connflow.labeled import Array, LabeledArray, exclusion, table_of, vector_of
from connflow.methods.cohort import blaming, person_numbers, run_names
from connflow.methods.dynamics.chain import ChainedRun, Draw, measure, stack_of
from connflow.methods.dynamics.rows import Memory
from connflow.methods.dynamics.search import matched, row_correlations
from connflow.methods.dynamics.stack import WindowStack
from connflow.methods.dynamics.state_tables import state_names
from connflow.methods.dynamics.states import Starts, States
from connflow.methods.dynamics.windows import SlidingWindow
from connflow.methods.linear_model import false_discovery_rate
from connflow.methods.threads import in_threads, one_blas_thread
from connflow.parameters import Method, Seed

#: What is tested, and by how many times the `allowance` its surrogates can be off.
_TESTED = {"variability": 1, "separation": 10}
#: In seconds. The error of surrogates grows about as the square of how much shorter a run is.
_LONG_ENOUGH = 300
_INDEPENDENT = (
    "Independent phases destroy static connectivity too, so stationary data also differ from these surrogates. "
    "They are no test of dynamics."
)


class StationarityFit(NamedTuple):
    results: LabeledArray
    edges: LabeledArray
    by_run: LabeledArray
    null: LabeledArray
    """Each statistic of each set of surrogates."""
    centroids: LabeledArray | None
    """Those of the data, and the matching ones of the first surrogates."""
    measures: list[LabeledArray]
    """One for each run."""


class StationarityTest(Method):
    """Phase-randomised surrogates of every run, taken through the same filters, windows and k-means as the data.

    The null hypothesis is a stationary, linear, Gaussian process with each run's own cross-spectrum.
    """

    n_surrogates: Annotated[int, Ge(1), Le(10_000)] = 99
    """Each takes about as long as the windows and states of the study. The smallest p is 1 / (1 + this)."""
    phases: Literal["shared", "independent"] = "shared"
    """A shared phase keeps static connectivity. Independent phases destroy it, and so test nothing about dynamics."""
    allowance: Annotated[float, Ge(0), Le(0.05)] = 0.004
    """Surrogates of a finite, filtered run misjudge its variability by about this share, which a large cohort would
    detect. The null distribution is raised and widened by it; for the separation of states, by ten times as much;
    and by more if runs are under 300 s."""
    n_init: Starts = 3
    """Starts of each k-means, for data and surrogates alike."""
    random_state: Seed = 0
    """Seed of the phases. In a study it defaults to --random-seed."""

    def reading(self, source: Method | None) -> "StationarityTest":
        if not isinstance(source, SlidingWindow | States):
            raise InputError("surrogates go through sliding_window and states only.")
        return self

    @one_blas_thread()
    def compute(
        self,
        timeseries: Sequence[Any],
        *,
        repetition_time: float | None = None,
        designs: Sequence[Any] | None = None,
        windows: SlidingWindow | None = None,
        states: States | None = None,
        participants: Sequence[str] | None = None,
        memory: Memory | None = None,
        n_threads: int = 1,
    ) -> StationarityFit:
        """Each run's denoised signals, and the `designs` that were regressed out. Without `states`, only the
        variability of the windows is tested."""
        for method in filter(None, (self, states)):
            method.check_parameters()
        person_numbers(participants, len(timeseries))
        if designs is not None and len(designs) != len(timeseries):
            raise InputError(f"There are {len(designs)} designs for {len(timeseries)} runs; give one each, or None.")
        names = run_names(participants, len(timeseries))

        def prepare(at: int) -> ChainedRun | Excluded:
            with blaming(names[at]):
                try:
                    given = timeseries[at], None if designs is None else designs[at], repetition_time
                    return ChainedRun(*given, windows or SlidingWindow(), [self.random_state, at])
                except Excluded as reason:
                    return reason

        prepared = in_threads(prepare, range(len(timeseries)), n_threads)
        runs = [run for run in prepared if isinstance(run, ChainedRun)]
        names = [name for name, run in zip(names, prepared, strict=True) if isinstance(run, ChainedRun)]
        if not runs:
            raise InputError(f"No run has a window. {prepared[0]}")
        draws: list[Draw] = []
        states, step = (states.replace(n_init=self.n_init), states.step) if states else (None, None)
        for draw in range(1 + self.n_surrogates):
            stack = None  # one table in memory at a time
            stack = stack_of(runs, names, draw, self.phases == "shared", step, memory or Memory())
            draws.append(measure(stack, states, n_threads))
            if states and (centres := draws[0].centres) is not None:
                states = states.replace(n_states=len(centres))
        assert stack
        fit = self._tables(stack, draws)
        own = iter(fit.measures)
        return fit._replace(
            measures=[exclusion(str(run)) if isinstance(run, Excluded) else next(own) for run in prepared]
        )

    def _tables(self, stack: WindowStack, draws: list[Draw]) -> StationarityFit:
        statistics = pd.DataFrame([draw.statistics for draw in draws])
        if statistics["variability"].isna().any():
            raise InputError("No run has two windows, so nothing can vary; shorten the window or its step.")
        seconds = np.array([run.about["RunDuration"] for run in stack.runs])
        allowance = self.allowance * np.mean(np.maximum(_LONG_ENOUGH / seconds, 1) ** 2)
        quantiles = ndtri((np.arange(self.n_surrogates) + 0.5) / self.n_surrogates)
        errors = allowance * np.append(0, 1 + quantiles)[:, None]
        statistics *= 1 + errors * [_TESTED.get(name, 0) for name in statistics]
        results = _compare(statistics.to_numpy(), statistics.columns.isin(_TESTED))
        edges, by_run = (
            _compare((1 + errors) * [getattr(draw, name) for draw in draws]) for name in ("of_edges", "of_runs")
        )
        edges["p_fdr"], regions = false_discovery_rate(edges["p"]), stack.regions[stack.kept]
        pairs = pd.MultiIndex([regions, regions], np.triu_indices(len(regions), 1), names=["source", "target"])
        about, centroids = stack.describe(None, ""), None
        about["Allowance"] = float(allowance)
        about["Notes"] += ["With under 19 surrogates, no p can reach 0.05."] * (self.n_surrogates < 19)
        about["Notes"] += [_INDEPENDENT] * (self.phases != "shared")
        about["Notes"] += ["Some k-means did not converge; raise max_iter."] * (not all(d.converged for d in draws))
        if (real := draws[0].centres) is not None:
            drawn = [matched(draw.centres, real) for draw in draws[1:] if draw.centres is not None]
            about["CentroidSimilarity"] = float(np.nan_to_num([row_correlations(one, real) for one in drawn]).mean())
            names = [f"{kind} {name}" for kind in ("data", "surrogate") for name in state_names(len(real))]
            centroids = stack.as_matrices(np.vstack([real, drawn[0]]), "centroid", names)
        verdicts = ", ".join(f"{name} p = {p:.2g}" for name, p in zip(_TESTED, results["p_fwe"], strict=False))
        about["Summary"] = (
            f"Against {counted(self.n_surrogates, 'surrogate')} with {self.phases} phases, "
            f"{'stationarity is' if self.phases == 'shared' else 'they are'} "
            f"{'' if np.nanmin(results['p_fwe']) <= 0.05 else 'not '}rejected at FWE 0.05: {verdicts}."
        )
        shared = stack.shared("Atlas", "AtlasChecksum", "Strategy")
        expectations = np.mean([draw.of_runs for draw in draws[1:]], axis=0)
        return StationarityFit(
            table_of(results, "measure", statistics.columns, shared | about),
            table_of(edges, "feature", pairs, stack.shared("Atlas", "Space", "Regions")),
            table_of(by_run, "participant_id", stack.names, shared),
            table_of(dict(statistics[1:].items()), "surrogate", None, shared),
            centroids,
            [
                vector_of(
                    {"variability_ratio": observed / expected},
                    shared | run.confounding | {"P": None if np.isnan(p) else p},
                )
                for run, observed, expected, p in zip(
                    stack.runs, by_run["observed"], expectations, by_run["p"], strict=True
                )
            ],
        )


def _compare(values: Array, tested: Array | bool = True) -> dict[str, Array]:
    """Whether row 0 exceeds the others, in each column. All rows set the scale, so that they stay exchangeable."""
    spread, known = values.std(axis=0), np.isfinite(values).all(axis=0) & tested
    z = (values - values.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    extremes = np.where(known, z, -np.inf)
    p, p_fwe = (np.mean(rivals >= extremes[0] - 1e-9, axis=0) for rivals in (extremes, extremes.max(axis=1)[:, None]))
    null_mean, null_sd = values[1:].mean(axis=0), values[1:].std(axis=0)
    return {
        "observed": values[0],
        "null_mean": null_mean,
        "null_sd": null_sd,
        "z": (values[0] - null_mean) / np.where(known & (null_sd > 0), null_sd, np.nan),
        "p": np.where(known, p, np.nan),
        "p_fwe": np.where(known, p_fwe, np.nan),
    }
