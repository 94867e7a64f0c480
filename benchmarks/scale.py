"""The whole command for many participants of regional signals, on two cores. Prints a Markdown table."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import launch, row

N_VOLUMES, N_REGIONS = 200, 100
STUDY = """
[analysis.pearson]
method = "connectivity"

[analysis.patients]
method = "group_glm"
formula = "group + age"
contrast = "group"
"""
#: The command, and then its own peak memory. Workers are other processes.
CONTROLLER = """
import json, sys
from connflow.cli.main import main
status = main(sys.argv[1:])
from benchmarks.harness import peak_megabytes
json.dump(peak_megabytes(), open("peak.json", "w"))
sys.exit(status)
"""


def write_study(folder, n_people):
    rng, names = np.random.default_rng(0), [f"{number:05d}" for number in range(n_people)]
    (folder / "data").mkdir()
    header = "\t".join(f"region{number}" for number in range(N_REGIONS))
    for name in names:
        signals = rng.normal(size=(N_VOLUMES, N_REGIONS)) + rng.normal(size=(N_VOLUMES, 1))
        np.savetxt(folder / "data" / f"{name}.tsv", signals, "%.6f", "\t", header=header, comments="")
    table = pd.DataFrame({"participant_id": names, "timeseries": [f"{name}.tsv" for name in names]})
    table = table.assign(repetition_time=2, group=rng.choice(["a", "b"], n_people), age=rng.uniform(20, 60, n_people))
    table.to_csv(folder / "data" / "manifest.tsv", sep="\t", index=False)
    (folder / "study.toml").write_text(STUDY)


def size_of(folder):
    files = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return f"{len(files):,} files, {sum(files) / 1e6:,.0f} MB"


def measure(folder):
    def timed(*arguments):
        seconds = launch(folder, "-c", CONTROLLER, *arguments)
        return f"{seconds:.1f} s, {json.loads((folder / 'peak.json').read_text()):,.0f} MB"

    manifest, options = "data/manifest.tsv", ["--config-file", "study.toml", "--no-report", "--nprocs", 2]
    cells = {
        "`check`": timed("check", manifest, *options),
        "`submit --dry-run`": timed("submit", manifest, "out", *options, "--plugin", "SLURM", "--dry-run"),
        "`all`, cold": timed(manifest, "out", "all", *options),
        "`all`, cached": timed(manifest, "out", "all", *options),
        "`verify`": timed("verify", "out"),
        "Output folder": size_of(folder / "out"),
        "Work folder": size_of(folder / "out_work"),
    }
    shutil.rmtree(folder / "out_work")
    one = ["--participant-label", "00000", "--plugin", "Linear"]
    return cells | {
        "`participant`, one person, cold": timed(manifest, "out", "participant", *options, *one),
        "`group`, cold": timed(manifest, "out", "group", *options),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000], help="numbers of participants")
    columns = {}
    for n_people in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_study(Path(folder), n_people)
            columns[f"{n_people:,} people"] = measure(Path(folder))
    row("", *columns)
    row(*["---"] * (1 + len(columns)))
    for title, cells in pd.DataFrame(columns).iterrows():
        row(title, *cells)


if __name__ == "__main__":
    main()
