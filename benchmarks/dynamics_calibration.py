"""Recovery and error rates of dynamics: python -m benchmarks.dynamics_calibration PART [MANIFEST]

PART is recovery, stationarity, or length, which needs the manifest of ABIDE's signals (.npy).
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from benchmarks.harness import row
from connflow.methods import (
    GroupGLM,
    Metastates,
    SimTB,
    SlidingWindow,
    States,
    StationarityTest,
    feature_table,
    four_state_demo,
    variability,
)
from connflow.methods.dynamics.search import matched, row_correlations
from connflow.methods.dynamics.series import window_times
from connflow.methods.simtb_states import state_agreement, states_at

STUDIES = 200


def windows_of(signals, seconds=2.0, **options):
    method = SlidingWindow(**options)
    return method.compute(method.clean(signals, repetition_time=seconds), dtype=np.float32)


def recovered(runs):
    windows = [windows_of(run.signals) for run in runs]
    true = runs[0].correlations[:, *np.triu_indices(runs[0].signals.shape[1], 1)]
    model = States(n_states=len(true), n_init=10).fit(windows)
    states = [
        states_at(run.states, window_times(own.metadata), 2, run.delay) for run, own in zip(runs, windows, strict=True)
    ]
    similarity = row_correlations(matched(np.tanh(model.cluster_centers_), true), true).mean()
    return (
        States(n_states="elbow").fit(windows).n_states_,
        similarity,
        state_agreement(model.labels_, np.concatenate(states)),
    )


def recovery():
    cases = {
        f"Figure 4A, {n} run{'s' * (n > 1)}": (
            seeds,
            lambda seed, n=n: [four_state_demo(np.random.default_rng([seed, at])) for at in range(n)],
        )
        for n, seeds in ((1, 200), (10, 100))
    }
    for count in (2, 3, 5, 7):
        simulation = SimTB(n_states=count, n_volumes=200, n_sources=16, effect=0)
        cases[f"{count} states, 24 runs"] = (
            20,
            lambda seed, model=simulation: list(map(model.replace(random_state=seed).run, range(24))),
        )
    row("Simulation", "Seeds", "Elbow chose", "Centroids, r", "Windows labelled right")
    for title, (n_seeds, draw) in cases.items():
        counts, *scores = zip(*(recovered(draw(seed)) for seed in range(n_seeds)), strict=True)
        chosen = ", ".join(f"{count}: {times / n_seeds:.0%}" for count, times in sorted(Counter(counts).items()))
        row(title, n_seeds, chosen, *("{:.2f} ({:.2f})".format(*np.quantile(score, [0.5, 0.05])) for score in scores))


def stationary(rng, kind, mixing, n_volumes=170):
    noise = rng.normal(size=(n_volumes + 200, len(mixing)))
    signals = noise @ (mixing + rng.normal(0, 0.08, mixing.shape)) + rng.normal(size=(len(noise), 1))
    if "band-passed" in kind:
        hertz = np.fft.rfftfreq(len(signals), 2)[:, None]
        signals = np.fft.irfft(np.fft.rfft(signals, axis=0) * ((hertz > 0.01) & (hertz < 0.1)), axis=0)
    else:
        memories = np.linspace(0, 0.9, len(mixing)) if "unlike" in kind else np.full(len(mixing), 0.6)
        signals = np.column_stack(
            [lfilter([1], [1, -a], column) for a, column in zip(memories, signals.T, strict=True)]
        )
    signals = signals[100 : 100 + n_volumes].copy()
    for start in rng.integers(n_volumes, size=10 * ("censored" in kind)):
        signals[start : start + rng.integers(1, 5)] = np.nan
    return signals, lfilter([1], [1, -0.8], rng.normal(size=(n_volumes, 24)), axis=0) if "confounds" in kind else None


def rejections(title, draw, n_studies, states):
    cohorts, edges, runs = [], [], []
    for seed in range(n_studies):
        signals, designs = zip(*draw(np.random.default_rng(seed)), strict=True)
        fit = StationarityTest(n_surrogates=19, n_init=1, random_state=seed).compute(
            signals, repetition_time=2.0, designs=designs, windows=SlidingWindow(step=6.0), states=states
        )
        cohorts.append(np.nanmin(fit.results["p_fwe"]) <= 0.05)
        edges.append(np.nanmin(fit.edges["p_fwe"]) <= 0.05)
        runs += list(fit.by_run["p"] <= 0.05)
    row(title, n_studies, *(f"{np.mean(hits):.1%}" for hits in (cohorts, edges, runs)))


def stationarity():
    def cohort(kind, n_runs, size):
        def draw(rng):
            mixing = np.eye(size) + rng.normal(0, 0.7 / np.sqrt(size), (size, size))
            return [stationary(rng, kind, mixing) for _ in range(n_runs)]

        return draw

    row("Data", "Studies", "Cohort", "Any edge", "Single runs")
    for kind in (
        "autoregressive",
        "band-passed",
        "autoregressive, censored",
        "band-passed, censored, confounds",
        "unlike spectra, censored, confounds",
    ):
        rejections(f"10 x 15, {kind}", cohort(kind, 10, 15), STUDIES, States(n_states=4))
    rejections("100 x 50, autoregressive, censored", cohort("censored", 100, 50), 30, None)
    for n_runs in (1, 10):
        title = f"Power: figure 4A, {n_runs} x 10"
        rejections(
            title,
            lambda rng, n=n_runs: [(four_state_demo(rng).signals, None) for _ in range(n)],
            100,
            States(n_states=4),
        )


def length(manifest):
    """In each study, a random half of the longest runs is cut to half its length."""
    table = pd.read_csv(manifest, sep="\t").query("site == 'UM_1'")
    signals, people = (
        [np.load(manifest.parent / path)[:, :30] for path in table["timeseries"]],
        table[["participant_id"]],
    )
    both = [[windows_of(run[: len(run) // share], step=4.0) for share in (1, 2)] for run in signals]
    hits = {}
    for study in range(STUDIES):
        short = np.random.default_rng(study).permutation(len(signals)) % 2
        windows = [pair[cut] for pair, cut in zip(both, short, strict=True)]
        results = {"Variability": [variability(own) for own in windows]}
        for title, method in (
            ("States", States(n_states=4, n_init=1, n_splits=0)),
            ("Metastates", Metastates(basis="pca")),
        ):
            results |= {
                f'{title}, `span = "{span}"`': method.replace(span=span).compute(windows).measures
                for span in ("shortest", "whole")
            }
        for title, measures in results.items():
            test = GroupGLM(formula="short", n_permutations=199, random_state=study)
            p = test.compute(feature_table(measures, people), people.assign(short=short))["p_fwe"]
            hits.setdefault(title, []).append(np.nanmin(p) <= 0.05)
    for title, found in hits.items():
        row(title, f"{np.mean(found):.1%}")


if __name__ == "__main__":
    threadpool_limits(1)
    {"recovery": recovery, "stationarity": stationarity, "length": length}[sys.argv[1]](*map(Path, sys.argv[2:]))
