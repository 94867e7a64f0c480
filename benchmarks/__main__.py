"""Run the benchmarks and print a Markdown table. Each timing has a fresh process with one thread."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.harness import ROOT, launch, measure, row
from benchmarks.inputs import N_RUNS, prepare

THREE = ["100", "200", "400"]
#: Title, what connflow and its peer run, the peer, their arguments, and the ratio that is aimed for.
CASES = {
    "labels": ("One atlas, 400 parcels", "matrices", "nilearn", ["400"], 3),
    "maps": ("64 maps", "matrices", "nilearn", ["maps"], 3),
    "dense": ("64 dense maps", "matrices", "nilearn", ["dense"], 3),
    "three": ("Three atlases", "matrices", "nilearn", THREE, 4.5),
    "acompcor": ("aCompCor", "compcor", "nipype", ["a"], 2),
    "compcor": ("aCompCor and tCompCor", "compcor", "nipype", ["a", "t"], 5),
    "maxt": ("Max-T, 200 people, 19,900 edges", "max_t", "nilearn", ["200", "19900"], 12),
    "maxt-small": ("Max-T, 40 people, 4,950 edges", "max_t", "nilearn", ["40", "4950"], 2),
    "partial": ("Partial correlation, 50 runs, 200 regions", "partial", "nilearn", [], 2),
}


def compare(data, repeats, case):
    """The contenders take turns, so that a slow spell of the machine falls on all alike. The best time counts."""
    title, kind, peer, arguments, target = CASES[case]
    calls = [(f"connflow_{kind}", *arguments), (f"{peer}_{kind}", *arguments)]
    calls += [("inflate",)] * (kind in ("matrices", "compcor"))
    rounds = [[measure("contenders", name, data, *rest) for name, *rest in calls] for _ in range(repeats)]
    ours, theirs, *floor = np.min([[seconds for seconds, _, _ in turns] for turns in rounds], axis=0)
    (_, memory, result), (_, peer_memory, expected), *_ = rounds[-1]
    inflation = f"{ours / floor[0]:.2f} (of {floor[0]:.2f} s)" if floor else ""
    ratio, difference = f"{theirs / ours:.1f} ({target})", f"{np.abs(result - expected).max():.0e}"
    memories = f"{memory:.0f} / {peer_memory:.0f}"
    row(title, f"{ours:.2f}", f"{peer} {theirs:.2f}", ratio, inflation, memories, difference)


def whole_command(data):
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        folder = Path(scratch)
        command = ["-m", "connflow", data / "manifest.tsv", "out", "all", "--no-report", "--nprocs", "2", "--atlases"]
        command += [*contenders.atlas_paths(data, THREE), "--denoise-strategy", "24P"]
        ours, again = launch(folder, *command), launch(folder, *command)
        further = launch(folder, *command, "none")
        theirs = launch(folder, "-m", "benchmarks.harness", "contenders", "nilearn_study", data, *THREE)
        published = next(folder.glob("out/sub-1/func/*atlas-400*desc-24P_relmat.tsv"))
        matrix = pd.read_csv(published, sep="\t", index_col=0).to_numpy()
        difference = np.abs(matrix - np.load(folder / "nilearn" / "sub-1_atlas-400.npy")).max()
    title, ratio = f"Whole command, {N_RUNS} runs, three atlases, two cores", f"{theirs / ours:.1f} (4)"
    row(title, f"{ours:.1f}", f"nilearn {theirs:.1f}", ratio, "", "", f"{difference:.0e}")
    row("The same command again", f"{again:.1f}", "", "", "", "", "")
    row("With a further strategy", f"{further:.1f}", "", "", "", "", "")


def main():
    everything = [*CASES, "long", "command", "help"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(everything)}; by default all")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="needs 7 GB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    data = options.data.resolve()
    if unknown := set(options.cases) - set(everything):
        parser.error(f"no such case: {', '.join(unknown)}")
    prepare(data)
    row("Task", "connflow (s)", "Peer (s)", "Ratio (goal)", "x inflating", "Peak MB, ours / peer", "Largest difference")
    row(*["---"] * 7)
    for case in options.cases or everything:
        if case in CASES:
            compare(data, options.repeats, case)
        elif case == "long":
            for title, names in (("three atlases", THREE), ("64 dense maps", ["dense"])):
                seconds, memory, _ = measure("contenders", "connflow_long", data, *names)
                row(f"1,200 volumes, {title} and both CompCors", f"{seconds:.1f}", "", "", "", f"{memory:.0f}", "")
        elif case == "command":
            whole_command(data)
        else:
            seconds = np.median([launch(data, "-m", "connflow", "--help") for _ in range(5)])
            row("`connflow --help`", f"{seconds:.2f}", "", "", "", "", "")


if __name__ == "__main__":
    main()
