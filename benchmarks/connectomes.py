"""Time the sparse and tangent estimators, and print Markdown tables."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.estimators import cohort
from benchmarks.harness import launch, measure, row
from tests.references import objective

#: Title, kind of contender, its arguments (data, runs, alpha), and each peer with the ratio that is aimed for.
CASES = [
    ("Lasso, alpha 0.05, 5 ABIDE runs", "lasso", ("abide", 5, 0.05), {"sklearn": 5, "gglasso": 2}),
    ("Lasso, alpha 0.05, 200 regions", "lasso", ("200", 1, 0.05), {"sklearn": 5, "gglasso": 2}),
    ("Lasso, alpha 0.05, 20 runs of 20 regions", "lasso", ("20", 20, 0.05), {"sklearn": 5, "gglasso": 2}),
    ("Lasso, cross-validated, 3 ABIDE runs", "lasso", ("abide", 3, None), {"sklearn": 8, "gglasso": 4}),
    ("Lasso, cross-validated, 200 regions", "lasso", ("200", 1, None), {"sklearn": 5, "gglasso": 4}),
    ("Group-sparse, alpha 0.02, 20 ABIDE runs", "group", ("nyu", 20, 0.02), {"nilearn": 10, "gglasso": 2}),
    ("Group-sparse, alpha 0.02, 20 runs of 100 regions", "group", ("100", 20, 0.02), {"nilearn": 10, "gglasso": 2}),
    ("Group-sparse, cross-validated, 20 runs of 40 regions", "group", ("40", 20, None), {"nilearn": 20}),
    ("Tangent, 100 ABIDE runs", "tangent", ("abide", 100), {"nilearn": 2.5}),
    ("Tangent, 100 runs of 100 regions", "tangent", ("100", 100), {"nilearn": 2.5}),
    ("Tangent, 100 runs of 200 regions", "tangent", ("200", 100), {"nilearn": 2.5}),
    ("Tangent, 100 runs of 20 regions", "tangent", ("20", 100), {"nilearn": 2.5}),
    ("Tangent from matrices, 100 ABIDE runs", "mean", ("abide", 100), {"pyriemann": 2}),
    ("Tangent from matrices, 100 runs of 100 regions", "mean", ("100", 100), {"pyriemann": 2}),
    ("Tangent from matrices, 100 runs of 200 regions", "mean", ("200", 100), {"pyriemann": 2}),
]
#: Title, kind, and the runs and alpha.
LARGE = [
    ("Lasso, alpha 0.05", "lasso", (1, 0.05)),
    ("Lasso, cross-validated", "lasso", (1, None)),
    ("Group-sparse, 20 runs, alpha 0.02", "group", (20, 0.02)),
    ("Group-sparse, 5 runs, cross-validated", "group", (5, None)),
    ("Tangent, 100 runs", "tangent", (100,)),
]
_LASSO = 'method = "connectivity"\nkind = "partial_correlation"\nestimator = "graphical_lasso"\n'
COMMANDS = {
    "Pearson correlation, for comparison": 'method = "connectivity"',
    "Lasso, alpha 0.05": f"{_LASSO}alpha = 0.05",
    "Lasso, cross-validated in each run": _LASSO,
    'Lasso, `alpha = "cohort"`': f'{_LASSO}alpha = "cohort"',
    "`group_sparse`, alpha 0.01": 'method = "group_sparse"\nalpha = 0.01',
    "`group_sparse`, cross-validated": 'method = "group_sparse"',
    "`tangent`": 'method = "tangent"',
    "`single_case`, 151 cases": 'method = "single_case"\ncontrols = {diagnosis = "control"}',
    "`compare_estimators`": 'method = "compare_estimators"',
}


def shortfall(kind, runs, result):
    """For a sparse fit, how far its objective is above the minimum; else how far its residuals' mean is from zero."""
    from connflow.methods import GroupSparse

    if kind in ("tangent", "mean"):
        return np.linalg.norm(result.mean(axis=0))
    excess = []
    for part, (alpha, *values) in zip([runs] if kind == "group" else [[run] for run in runs], result, strict=True):
        best = GroupSparse(alpha=alpha, tol=1e-10).fit(part).precisions_
        excess.append(objective(part, values, alpha) - objective(part, best, alpha))
    return max(excess)


def compare(manifest, repeats):
    """The contenders take turns, and the best time counts."""
    row("Task", "connflow (s)", "Peer (s)", "Ratio (goal)", "Error, ours / peer")
    row(*["---"] * 5)
    for title, kind, arguments, peers in CASES:
        if not (arguments[0].isdigit() or manifest.is_file()):
            continue
        names, runs = ["connflow", *peers], cohort(manifest, *arguments[:2])
        rounds = [
            [measure("estimators", f"{name}_{kind}", manifest, *arguments) for name in names] for _ in range(repeats)
        ]
        ours, *theirs = np.min([[seconds for seconds, _, _ in turns] for turns in rounds], axis=0)
        error, *errors = (shortfall(kind, runs, result) for _, _, result in rounds[-1])
        for (peer, goal), seconds, peer_error in zip(peers.items(), theirs, errors, strict=True):
            ratio = f"{seconds / ours:.1f} ({goal})"
            row(title, f"{ours:.3f}", f"{peer} {seconds:.2f}", ratio, f"{error:.0e} / {peer_error:.0e}")
            title = ""


def large(manifest):
    row("Task", "400 regions", "1,000 regions")
    row(*["---"] * 3)
    for title, kind, arguments in LARGE:
        timings = (measure("estimators", f"connflow_{kind}", manifest, size, *arguments) for size in (400, 1000))
        row(title, *(f"{seconds:.3g} s, {memory:,.0f} MB" for seconds, memory, _ in timings))


def commands(manifest):
    row("Analysis", "Whole command (s)")
    row("---", "---")
    for title, keys in COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.toml").write_text(f"[analysis.timed]\n{keys}")
            options = ["--config-file", "study.toml", "--nprocs", "2"]
            row(title, f"{launch(folder, '-m', 'connflow', manifest, 'out', 'all', *options):.0f}")


def compilation():
    script = "import numpy; from connflow.methods import GraphicalLasso; GraphicalLasso(alpha=0.1).fit(numpy.eye(5, 4))"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        cold, warm = launch(folder, "-c", script), launch(folder, "-c", script)
        del os.environ["NUMBA_CACHE_DIR"]
    print(f"A process that makes one tiny fit takes {cold:.1f} s the first time, and {warm:.1f} s from then on.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.connectomes", description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of peers, large, commands, compilation; by default all")
    parser.add_argument("--abide", type=Path, default=Path(), help="a manifest of ABIDE's regional signals (.npy)")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    abide = options.abide.resolve()
    parts = {
        "peers": lambda: compare(abide, options.repeats),
        "large": lambda: large(abide),
        "commands": lambda: abide.is_file() and commands(abide),
        "compilation": compilation,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or parts:
        parts[name]()
        print()
