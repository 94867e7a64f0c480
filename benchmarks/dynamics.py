"""Windows, states and metastates beside their peers: python -m benchmarks.dynamics [PART...] [--abide MANIFEST]

PART is windows, kmeans, metastates, surrogates or memory. Times are warm, with one thread.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.decomposition import PCA, FastICA
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.harness import row
from connflow.methods import Metastates, SlidingWindow, States, StationarityTest, randomise_phases

#: Prints the most that all processes of a command held together, in megabytes, and its exit status.
WATCH = """
import subprocess, sys, time
child, peak = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, start_new_session=True), 0
while child.poll() is None:
    sizes = subprocess.run(["ps", "-o", "rss=", "-s", str(child.pid)], capture_output=True, text=True).stdout.split()
    peak = max(peak, sum(map(int, sizes)))
    time.sleep(0.2)
print(peak // 1024, child.returncode)
"""


def best_of(function, repeats=5):
    times = []
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def synthetic(n_people, n_volumes, n_regions):
    """Five states of seven modules, a global signal, and autocorrelation."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.5, (5, n_regions, 7))
    for _ in range(n_people):
        states = rng.integers(5, size=n_volumes // 40 + 1).repeat(40)[:n_volumes]
        signals = np.einsum("trm,tm->tr", loadings[states], rng.normal(size=(n_volumes, 7)))
        yield lfilter(
            [1], [1, -0.5], signals + rng.normal(size=signals.shape) + rng.normal(size=(n_volumes, 1)), axis=0
        )


def abide(manifest):
    runs = (np.load(manifest.parent / path)[:160, :50] for path in pd.read_csv(manifest, sep="\t")["timeseries"])
    return [run.astype(float) for run in runs if len(run) == 160 and np.ptp(run, axis=0).all()][:100]


def batched(signals, width, sigma):
    """One matrix product for all windows of a run."""
    reach = int(5 * sigma)
    taper = np.convolve(np.ones(width), np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2))
    weights = taper * sliding_window_view(np.pad(np.ones(len(signals)), reach), len(taper))
    weights /= weights.sum(axis=1, keepdims=True)
    windows = sliding_window_view(np.pad(signals, ((reach, reach), (0, 0))), len(taper), axis=0)
    windows = (windows - windows @ weights[..., None]) * np.sqrt(weights)[:, None]
    windows /= np.linalg.norm(windows, axis=2, keepdims=True)
    return np.arctanh((windows @ windows.transpose(0, 2, 1))[:, *np.triu_indices(signals.shape[1], 1)])


def windows(_):
    for shape, width, sigma in (
        ((100, 160, 50), 30, 3),
        ((100, 160, 50), 30, 0),
        ((20, 200, 111), 22, 3),
        ((2, 600, 400), 22, 3),
        ((200, 160, 10), 22, 3),
    ):
        runs, method = list(synthetic(*shape)), SlidingWindow(length=2.0 * width, taper_sigma=2.0 * sigma)

        def each(function, runs=runs):
            return [function(run)[-1].copy() for run in runs]

        ours, one = best_of(lambda method=method: each(lambda run: method.compute(run, repetition_time=2.0).values))
        peer, other = best_of(lambda width=width, sigma=sigma: each(lambda run: batched(run, width, sigma)))
        title = f"Windows, {shape[0]} runs of {shape[1]} x {shape[2]}, {'tapered' if sigma else 'box'}"
        difference = f"{np.abs(np.subtract(one, other)).max():.0e}"
        row(title, f"{ours:.3f}", f"batched NumPy {peer:.2f}", f"{peer / ours:.1f} (4)", difference)


def stacked(runs):
    return np.vstack([SlidingWindow(length=60.0).compute(run, repetition_time=2.0, dtype=np.float32) for run in runs])


def cdist_kmeans(table, seed):
    centres, labels = kmeans_plusplus(table, 5, random_state=seed)[0], None
    while not np.array_equal(labels, labels := (distances := cdist(table, centres, "cityblock")).argmin(axis=1)):
        centres = np.array([np.median(table[labels == state], axis=0) for state in range(5)])
    return distances.min(axis=1).sum()


def kmeans(sets):
    for name, runs in sets.items():
        table, goal = stacked(runs), 30 if name == "ABIDE" else 10
        States(n_init=1).fit(table)
        ours, one = zip(
            *(
                best_of(lambda seed=seed, x=table: States(n_init=1, random_state=seed).fit(x).inertia_, 2)
                for seed in range(5)
            ),
            strict=True,
        )
        peer, other = zip(
            *(best_of(lambda seed=seed, x=table: cdist_kmeans(x, seed), 1) for seed in range(5)), strict=True
        )
        ours, peer = np.mean(ours), np.mean(peer)
        row(
            f"L1 k-means, one start, {name}",
            f"{ours:.2f}",
            f"cdist {peer:.1f}",
            f"{peer / ours:.1f} ({goal})",
            f"objective x {np.mean(one) / np.mean(other):.4f}",
        )
        peer, found = best_of(lambda x=table: KMeans(5, n_init=20, algorithm="elkan", random_state=0).fit(x), 2)
        for distance, rival in (("l1", min(other)), ("l2", found.inertia_)):
            ours, model = best_of(lambda x=table, distance=distance: States(distance=distance).fit(x), 3)
            title = f"{distance.upper()} k-means, 20 starts, {name}"
            row(
                title,
                f"{ours:.2f}",
                f"sklearn L2 {peer:.1f}",
                f"{peer / ours:.1f} (2)",
                f"objective x {model.inertia_ / rival:.4f}",
            )


def metastates(sets):
    for name, runs in sets.items():
        table = stacked(runs)
        reduce = PCA(5, random_state=0)
        for basis, peer in (("pca", reduce), ("temporal_ica", make_pipeline(reduce, FastICA(5, random_state=0)))):
            ours, _ = best_of(lambda x=table, basis=basis: Metastates(basis=basis).fit(x), 3)
            seconds, _ = best_of(lambda x=table, peer=peer: peer.fit_transform(x), 3)
            row(
                f"Metastates, {basis}, {name}", f"{ours:.2f}", f"sklearn {seconds:.2f}", f"{seconds / ours:.1f} (2)", ""
            )


def surrogates(sets):
    runs, rng, method = (
        next(iter(sets.values()))[:20],
        np.random.default_rng(0),
        StationarityTest(n_surrogates=19, n_init=1),
    )

    def plain():
        table = np.vstack([batched(randomise_phases(run, rng), 22, 3) for run in runs])
        return cdist_kmeans(table, 0)

    ours, _ = best_of(lambda: method.compute(runs, repetition_time=2.0, states=States()), 2)
    peer, _ = best_of(lambda: [plain() for _ in range(20)], 1)
    row(
        "Stationarity test, 20 runs, 19 surrogates",
        f"{ours:.1f}",
        f"NumPy and cdist {peer:.1f}",
        f"{peer / ours:.1f} (2)",
        "",
    )


def memory(_):
    """1,000 people x 200 windows x 100 regions, as whole commands on two cores."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for at, run in enumerate(synthetic(1000, 221, 100)):
            np.save(folder / f"{at}.npy", run.astype(np.float32))
        table = pd.DataFrame({"participant_id": range(1000), "timeseries": [f"{at}.npy" for at in range(1000)]})
        table.assign(repetition_time=2).to_csv(folder / "runs.tsv", sep="\t", index=False)
        for level, limit, seed in (("participant", 8000, 0), ("group", 8000, 0), ("group", 2500, 1)):
            options = [
                "--set",
                "analysis.states.method=states",
                "--no-report",
                "--mem-mb",
                limit,
                "--random-seed",
                seed,
            ]
            command = [sys.executable, "-m", "connflow", folder / "runs.tsv", folder / "out", level, *options]
            seconds, text = best_of(
                lambda command=command: subprocess.check_output([sys.executable, "-c", WATCH, *map(str, command)]), 1
            )
            peak, status = map(int, text.split())
            row(f"`{level}`, `--mem-mb {limit}`", f"{seconds:.0f} s", f"{peak:,} MB", *["failed"] * bool(status))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (windows, kmeans, metastates, surrogates, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--abide", type=Path)
    options = parser.parse_args()
    threadpool_limits(1)
    inputs = {"synthetic": list(synthetic(100, 160, 50))} | ({"ABIDE": abide(options.abide)} if options.abide else {})
    row("Task", "connflow (s)", "Peer (s)", "Ratio (goal)", "Agreement")
    row(*["---"] * 5)
    for part in options.parts:
        parts[part](inputs)
