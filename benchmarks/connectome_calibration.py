"""Error rates on sparse edges, integration and single cases: python -m benchmarks.connectome_calibration MANIFEST

The manifest is that of ABIDE's regional signals (.npy). Every comparison is null by construction.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import row
from connflow.labeled import LabeledArray
from connflow.methods import Connectivity, GroupGLM, Integration, SingleCase, feature_table

STUDIES = 400
SPLITS = 40


def found(results):
    return [np.nanmin(results[column]) <= 0.05 for column in ("p_fwe", "p_fdr")]


def percentages(hits):
    return (f"{rate:.1%}" for rate in np.mean(hits, axis=0))


def sparse_edges(people, runs, rng):
    method = Connectivity(kind="partial_correlation", estimator="graphical_lasso", alpha=0.06)
    table = feature_table(map(method.compute, runs), people)
    designs = {"30 and 30": np.arange(60) % 2, "10 and 50": np.arange(60) % 6 == 0, "shuffled mean FD": None}
    for title, groups in designs.items():
        hits = {True: [], False: []}
        for study in range(STUDIES):
            chosen = rng.choice(len(runs), 60, replace=False)
            sample = people.iloc[chosen].assign(
                x=rng.permutation(people["mean_fd"][chosen] if groups is None else groups) * 1.0
            )
            model = GroupGLM(formula="x + age + mean_fd", contrast="x", n_permutations=199, random_state=study)
            for sparse, results in hits.items():
                edges = LabeledArray(table.values[chosen], table.axes, {"feature": table.columns}, {"Sparse": sparse})
                results.append(found(model.compute(edges, sample)))
        row(f"Lasso edges, {title}", *percentages(hits[True]), f"{np.mean(hits[False], axis=0)[1]:.1%} at FDR")


def integration(runs, rng):
    """Seven networks of consecutive regions stand in for real ones, which the atlas lacks."""
    people = pd.DataFrame({"participant_id": [f"sub-{at}" for at in range(len(runs))]})
    hits, networks = {"shortest": [], "whole": []}, np.arange(runs[0].shape[1]) // 16
    for study in range(STUDIES):
        people["short"] = rng.permutation(len(runs)) % 2
        cut = [run[: len(run) // (1 + short)] for run, short in zip(runs, people["short"], strict=True)]
        for span, results in hits.items():
            table = feature_table(Integration(span=span).compute_cohort(cut, networks=networks).matrices, people)
            results.append(
                found(GroupGLM(formula="short", n_permutations=199, random_state=study).compute(table, people))
            )
    row(
        "Integration, one group cut to half",
        *percentages(hits["shortest"]),
        f"{np.mean(hits['whole'], axis=0)[0]:.1%} at FWE",
    )


def single_cases(title, runs, rng, control_volumes=None, case_volumes=None):
    hits = []
    for _ in range(SPLITS):
        order = rng.permutation(len(runs))[:64]
        cut = [runs[at][: control_volumes if place < 39 else case_volumes] for place, at in enumerate(order)]
        people = pd.DataFrame({"participant_id": order.astype(str)})
        results = SingleCase(controls=list(people["participant_id"][:39])).compute(cut, people).results
        hits += list(zip(results["n_fwe"] > 0, results["n_fdr"] > 0, strict=True))
    row(f"Single case, {title}", *percentages(hits), "")


if __name__ == "__main__":
    threadpool_limits(1)
    manifest, generator = Path(sys.argv[1]), np.random.default_rng(0)
    everybody = pd.read_csv(manifest, sep="\t")
    signals = [np.load(manifest.parent / path) for path in everybody["timeseries"]]
    longest = [run for run, site in zip(signals, everybody["site"], strict=True) if site == "UM_1"]
    row("Null comparison", "Finding at FWE 0.05", "Finding at FDR 0.05", "Without the safeguard")
    row(*["---"] * 4)
    single_cases("all sites", signals, generator)
    single_cases("one site", longest, generator)
    single_cases("case a third as long", longest, generator, case_volumes=98)
    single_cases("case three times as long", longest, generator, control_volumes=98)
    complete = np.flatnonzero([np.ptp(run, axis=0).all() for run in signals])
    sparse_edges(everybody.iloc[complete].reset_index(drop=True), [signals[at] for at in complete], generator)
    integration(longest, generator)
