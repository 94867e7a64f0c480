import re
import subprocess
import time
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from connflow.labeled import LabeledArray

MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
AFFINE = np.diag([3.0, 3, 3, 1])


def tsv(path, **options):
    """A published table, read without connflow."""
    return pd.read_csv(path, sep="\t", **options)


def one(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return Path(path).absolute()


def save_table(path, table):
    pd.DataFrame(table).to_csv(path, sep="\t", index=False, na_rep="n/a")
    return Path(path).absolute()


def save_image(path, values, affine=AFFINE):
    nb.Nifti1Image(np.asarray(values), affine).to_filename(path)
    return Path(path).absolute()


def confounds_table(n_volumes, seed=0, spikes=()):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_volumes, 9)), columns=[*MOTION, "white_matter", "csf", "global_signal"])
    table["framewise_displacement"] = np.where(np.isin(np.arange(n_volumes), spikes), 0.9, 0.1)
    table.loc[0, "framewise_displacement"] = np.nan
    return table


def matrix(values, names, **metadata):
    return LabeledArray(np.array(values, float), ("region", "region"), {"region": pd.Index(list(names))}, metadata)


def signal_study(folder, n_people=12, n_volumes=60, n_regions=5, seed=0):
    """A manifest of regional signals, in which patients' first two regions are coupled."""
    rng, rows = np.random.default_rng(seed), []
    Path(folder).mkdir(exist_ok=True)
    for number in range(n_people):
        signals = rng.normal(size=(n_volumes, n_regions))
        signals[:, 1] += 1.5 * signals[:, 0] * (number % 2)
        np.save(Path(folder) / f"{number}.npy", signals)
        rows.append(
            {
                "participant_id": f"sub-{number + 1:02d}",
                "timeseries": f"{number}.npy",
                "repetition_time": 2.0,
                "group": ["control", "patient"][number % 2],
                "site": "AB"[number // 2 % 2],
                "age": round(rng.uniform(20, 60), 1),
            }
        )
    return save_table(Path(folder) / "manifest.tsv", rows)


def glm_options(name="test", **keys):
    keys = {"method": "group_glm", "n_permutations": 199} | keys
    return [part for key, value in keys.items() for part in ("--set", f"analysis.{name}.{key}={value}")]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def scores(signals):
    signals = np.asarray(signals, float)
    return (signals - signals.mean(axis=0)) / signals.std(axis=0)


def chain_signals(n_volumes, n_regions, seed=0, coupling=0.4):
    """Gaussian signals in which each region depends directly on its two neighbours alone."""
    precision = np.eye(n_regions) - coupling * (np.eye(n_regions, k=1) + np.eye(n_regions, k=-1))
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_volumes, n_regions)) @ np.linalg.cholesky(np.linalg.inv(precision)).T


def band_limited(n_volumes, n_regions, n_frequencies, seed=0):
    """Like filtered BOLD: a global signal, and a rank of only twice the number of frequencies."""
    rng = np.random.default_rng(seed)
    spectrum = np.fft.rfft(chain_signals(n_volumes, n_regions, seed) + rng.normal(size=(n_volumes, 1)), axis=0)
    spectrum[n_frequencies + 1 :] = 0
    return np.fft.irfft(spectrum, n_volumes, axis=0)


def named(signals, names):
    return pd.DataFrame(signals, columns=list(names))


def results_of(folder, sidecars=True):
    """The content of everything in an output folder that two ways of getting there must agree on."""
    files = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
    assert not [name for name in files if name.endswith((".partial", ".outdated"))]
    # Records and the quality tables' sidecars also tell how the work was done.
    left_out = re.compile(r"(^|/)log/|\.html$|runs\.json$" + ("" if sidecars else r"|\.json$"))
    return {name: path.read_bytes() for name, path in files.items() if not left_out.search(name)}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def slow_signals(n_volumes, n_regions, rng, memory=0.5):
    """Stationary, autocorrelated, and correlated with each other."""
    mixed = rng.normal(size=(n_volumes + 50, n_regions)) @ (np.eye(n_regions) + rng.normal(0, 0.3, (n_regions,) * 2))
    return lfilter([1], [1, -memory], mixed, axis=0)[50:]
