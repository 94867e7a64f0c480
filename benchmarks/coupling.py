"""DCC, wavelet coherence and change points: python -m benchmarks.coupling {speed,dcc,changes,length} MANIFEST

The manifest is that of ABIDE's regional signals (.npy). `speed` needs arch and pycwt.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp
from threadpoolctl import threadpool_limits

from benchmarks.harness import row
from connflow.methods.dynamics.change_points import ChangePoints
from connflow.methods.dynamics.change_splits import PRIOR, independent_samples, principal_scores
from connflow.methods.dynamics.coherence import WaveletCoherence
from connflow.methods.dynamics.dcc import DCC
from tests.methods import coupling_cases as cases

COLOURS = ("white", "autoregressive", "Butterworth", "ideal band")
#: The peers work pair by pair, and are timed on this many.
PAIRS = 100
RUNS = 500


def heading(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def timed(call, repeats=3):
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return min(times), result


def speed(runs, rng):
    import arch
    import pycwt

    signals, seconds = next(run for run in runs if len(run[0]) == 196 and run[1] == 2)
    signals = (signals - signals.mean(axis=0)) / signals.std(axis=0)
    edges = np.transpose(np.triu_indices(signals.shape[1], 1))
    pairs, factor = rng.choice(edges, PAIRS, replace=False), len(edges) / PAIRS
    heading("111 regions, 196 volumes", "connflow (s)", "Peer (s)", "Ratio", "Agreement")

    def report(title, ours, peer, theirs, agreement):
        row(title, f"{ours:.2f}", f"{peer} {theirs:.2f}", f"{theirs / ours:.0f}", agreement)

    ours, fit = timed(lambda: DCC(horizon=0, ar_order=0).compute(signals, repetition_time=seconds))
    first, _ = timed(lambda: [arch.arch_model(x, mean="Zero").fit(disp="off", backcast=1.0) for x in signals.T], 1)
    e = [x / cases.recursion(x**2, 1.0, *own) ** 0.5 for x, own in zip(signals.T, fit.garch.values, strict=True)]
    second, best = timed(lambda: [cases.scipy_minimum(cases.dcc_cost, [(0.01, 0.97)], e[i], e[j]) for i, j in pairs], 1)
    excess = np.array([cases.dcc_cost(np.nan_to_num(fit.weights.values[:, i, j]), e[i], e[j]) for i, j in pairs]) - best
    agreement = f"cost at most {excess.max():.0e} above the peer's, and below it in {np.mean(excess < -1e-3):.0%}"
    report("DCC, textbook model", ours, "arch and SciPy", first + factor * second, agreement)

    method, wavelet = WaveletCoherence(step=seconds), pycwt.Morlet(6)
    ours, fit = timed(lambda: method.compute(signals, repetition_time=seconds))
    # pycwt's boxcar is twice deltaj0 wide, and needs three further scales at each end of the band.
    wavelet.deltaj0, count = 0.35, len(fit.coherence.metadata["Frequencies"])
    grid = {"dj": 0.1, "s0": 2**-0.3 / wavelet.flambda() / method.high, "J": count + 5, "wavelet": wavelet}
    theirs, planes = timed(lambda: [pycwt.wct(*signals.T[pair], seconds, sig=False, **grid)[0] for pair in pairs], 1)
    own = [
        method.compute_pair(signals, *map(str, pair + 1), repetition_time=seconds).coherence.values for pair in pairs
    ]
    difference = np.abs(np.array(own) - np.transpose(planes, (0, 2, 1))[..., 3:-3])
    agreement = f"difference {np.nanmean(difference):.0e} on average, at most {np.nanmax(difference):.0e}"
    report("Wavelet coherence", ours, "pycwt", factor * theirs, agreement)

    def plain():
        scores = principal_scores(independent_samples(signals, np.ones(len(signals), bool), 3), 12)
        turns = np.exp(2j * np.pi * rng.random((999, len(scores) // 2 + 1, 1)))
        surrogates = np.fft.irfft(np.fft.rfft(scores, axis=0) * turns, len(scores), axis=1)
        return [cases.plain_gains(each, 10, PRIOR * 10) for each in (scores, *surrogates)][0]  # noqa: RUF015

    ours, fit = timed(lambda: ChangePoints(significance=0.001).compute(signals, repetition_time=seconds))
    theirs, gains = timed(plain)
    difference = np.abs(gains - fit.measures.metadata["SplitGains"]).max()
    report("One split, 999 surrogates", ours, "NumPy", theirs, f"gains within {difference:.0e}, as they are rounded")


def dcc(runs, rng):
    """Each cell: the variability of stationary signals / of a correlation that switches between 0.7 and -0.7."""
    heading("horizon", "ar_order", *COLOURS)
    for horizon, order in ((0, 0), (0, 1), (0, 2), (0, 8), (6, 0), (6, 2)):
        method, rng, cells = DCC(horizon=horizon, ar_order=order), np.random.default_rng(0), []
        for colour in COLOURS:
            null = [cases.networks(rng, 200, 20, colour) for _ in range(5)]
            planted = [cases.switching_pair(rng, 200, colour)[0] for _ in range(30)]
            means = (np.nanmean([method.compute(x, repetition_time=2)[0].values for x in xs]) for xs in (null, planted))
            cells.append(" / ".join(f"{mean:.2f}" for mean in means))
        row(horizon, order, *cells)


def changes(runs, rng):
    def onsets(signals, seconds=2):
        method = ChangePoints(n_surrogates=99, random_state=int(rng.integers(2**31)))
        return method.compute(signals, repetition_time=seconds).segments["onset"][1:]

    heading("Stationary runs with a change", *COLOURS)
    for size, pattern in ((5, None), (111, None), (111, "scattered"), (111, "first half"), (111, "blocks")):
        nulls = (
            (cases.censored(rng, cases.networks(rng, 176, size, c), pattern) for _ in range(RUNS)) for c in COLOURS
        )
        rates = (np.mean([len(onsets(signals)) > 0 for signals in null]) for null in nulls)
        row(f"{size} regions, censoring: {pattern}", *(f"{rate:.1%}" for rate in rates))
    heading("One change in 352 s, ideal band", "Found", "Within 12 s", "More than one")
    for size, strength in ((28, 0.7), (28, 1), (111, 0.5), (111, 0.7)):
        found = [onsets(cases.networks(rng, 176, size, "ideal band", [88], strength=strength)) for _ in range(200)]
        rates = np.mean([(len(at) > 0, (abs(at - 176) <= 12).any(), len(at) > 1) for at in found], axis=0)
        row(f"{size} regions, network strength {strength}", *(f"{rate:.0%}" for rate in rates))
    row("ABIDE", f"{np.mean([len(onsets(*run)) > 0 for run in runs]):.0%}", "", "")


def length(runs, rng):
    """The longest runs, on every fourth region: the mean of each run's two halves against the whole."""
    measures = {
        "Coherence": lambda x: WaveletCoherence().compute(x, repetition_time=2)[0].values,
        "Coherence, uncorrected": lambda x: (
            WaveletCoherence(correct_chance=False).compute(x, repetition_time=2)[0].values
        ),
        "DCC variability": lambda x: DCC().compute(x, repetition_time=2)[0].values,
        "changes_per_minute": lambda x: ChangePoints().compute(x, repetition_time=2)[0]["changes_per_minute"],
        "change_z": lambda x: ChangePoints().compute(x, repetition_time=2)[0].metadata["FirstSplitZ"],
    }
    longest = [signals[:, ::4] for signals, _ in runs if len(signals) == 296]
    heading("Measure", "592 s", "296 s", "SD between people", "Paired t")
    for title, measure in measures.items():
        values = np.array([[np.nanmean(measure(part)) for part in (x, x[:148], x[148:])] for x in longest])
        whole, half = values[:, 0], values[:, 1:].mean(axis=1)
        row(
            title,
            *(f"{v:.3f}" for v in (whole.mean(), half.mean(), whole.std())),
            f"{ttest_1samp(half - whole, 0)[0]:.1f}",
        )


if __name__ == "__main__":
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    manifest = Path(sys.argv[2])
    people = pd.read_csv(manifest, sep="\t").itertuples()
    everybody = [(np.load(manifest.parent / one.timeseries).astype(float), one.repetition_time) for one in people]
    complete = [run for run in everybody if np.ptp(run[0], axis=0).all()]
    {part.__name__: part for part in (speed, dcc, changes, length)}[sys.argv[1]](complete, np.random.default_rng(0))
