import json
import sys
from pathlib import Path

import pytest

from connflow.errors import InputError, Problems
from connflow.io.bids import Selection, entities_of, selection_of
from connflow.io.fmriprep import find_root, find_runs
from tests.helpers import write

MNI = "MNI152NLin2009cAsym"


def tree(names):
    for name in names:
        if "." in Path(name).name:
            write(Path("fmriprep") / name, json.dumps({"RepetitionTime": 2}) if name.endswith(".json") else "")
    return find_root(Path.cwd())


def run_files(run, grid=f"space-{MNI}"):
    folder = "/".join(part for part in run.split("_") if part[:3] in ("sub", "ses")) + f"/func/{run}_"
    endings = ("preproc_bold.nii.gz", "preproc_bold.json", "brain_mask.nii.gz")
    return [f"{folder}desc-confounds_timeseries.tsv", *(f"{folder}{grid}_desc-{ending}" for ending in endings)]


def found(root, space=MNI, **filters):
    return find_runs(root, selection_of(filters), [space], Problems())[0]


@pytest.mark.parametrize(
    ("listing", "space"),
    [
        ("v1.5.1_ds002799", MNI),
        ("v20.2.0rc0_ds000001", MNI),
        ("v21.0.2_ds003745", MNI),
        ("v23.2.0_ds005239", "T1w"),
        ("v24.1.1_ds005625", MNI),
        ("v24.1.1_ds005625", "MNI152NLin6Asym"),
        ("fmriprep_ci_ds054", MNI),
        ("fmriprep_ci_ds210", MNI),
    ],
)
def test_every_run_of_real_listings_is_found_with_its_own_files(data, listing, space):
    names = (data / "fmriprep_listings" / f"{listing}.txt").read_text().split()
    runs = found(tree(names), space)
    expected = {Path(name).name for name in names if f"space-{space}" in name and name.endswith("preproc_bold.nii.gz")}
    assert expected and {run.files["bold"].name for run in runs} == expected and len(runs) == len(expected)
    for run in runs:
        assert not run.problems and run.repetition_time == 2
        assert run.files["confounds"].name.startswith(f"{run.name}_desc-confounds")
        assert run.files["mask"].name == run.files["bold"].name.replace("preproc_bold", "brain_mask")
        assert entities_of(run.files["wm_mask"]).get("space", "T1w") == space
        assert run.files["csf_mask"].name.startswith(f"sub-{run.subject}_")


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("v1.1_ds001499", "older than 1.2"),
        ("fmriprep_ci_ds005", "--level minimal"),
        ("v23.2.0_ds005239", "only in T1w"),
    ],
)
def test_real_listings_without_usable_series_say_why(data, listing, message):
    with pytest.raises(InputError, match=message):
        found(tree((data / "fmriprep_listings" / f"{listing}.txt").read_text().split()))


def test_another_runs_confounds_are_never_picked():
    names = [*run_files("sub-1_task-a_run-1")[1:], *run_files("sub-1_task-a_run-10"), *run_files("sub-1_task-a")]
    runs = {run.name: run for run in found(tree(names))}
    assert "confounds" not in runs["sub-1_task-a_run-1"].files
    assert "sub-1_task-a_run-1_desc-confounds_timeseries.tsv is missing" in runs["sub-1_task-a_run-1"].problems[0]
    assert runs["sub-1_task-a"].files["confounds"].name == "sub-1_task-a_desc-confounds_timeseries.tsv"


def test_a_run_without_a_series_in_the_space_does_not_vanish():
    _, lost = found(tree([*run_files("sub-1_task-a"), *run_files("sub-2_task-a", "space-T1w")]))
    assert "no preprocessed series" in lost.problems[0]


def test_several_resolutions_are_one_run():
    root = tree([name for res in ("1", "02") for name in run_files("sub-1_task-a", f"space-{MNI}_res-{res}")])
    assert [entities_of(run.files["bold"])["res"] for run in found(root) + found(root, res=1)] == ["02", "1"]


def test_runs_are_selected_by_any_entity():
    names = ["sub-1_ses-a_task-x_run-01", "sub-1_ses-b_task-x_acq-mb_run-2", "sub-1_ses-b_task-y"]
    root = tree([file for name in names for file in run_files(name)])
    for filters, chosen in [
        ({"run": 1}, names[:1]),
        ({"session": "ses-b"}, names[1:]),
        ({"acquisition": None}, names[::2]),
        ({"run": "*", "task": ["x", "y"]}, names[:2]),
    ]:
        assert [run.name for run in found(root, **filters)] == chosen


@pytest.mark.parametrize(("sidecar", "message"), [({}, "no RepetitionTime"), ({"VolumeTiming": [0, 9]}, "sparse")])
def test_a_run_without_a_repetition_time_in_its_sidecar_stops(sidecar, message):
    root = tree(run_files("sub-1_task-a"))
    write(next(root.rglob("*bold.json")), json.dumps(sidecar))
    assert message in found(root)[0].problems[0]


def test_only_the_folders_of_the_participants_asked_for_are_listed():
    root = tree([*run_files("sub-1_task-a"), *run_files("sub-2_task-a")])
    listed, watching = [], True
    sys.addaudithook(
        lambda event, path: watching and event in ("os.scandir", "os.listdir") and listed.append(str(path))
    )
    find_runs(root, Selection({"sub": ["1"]}), [MNI], Problems())
    watching = False  # an audit hook cannot be removed
    assert listed and all("sub-1" in path for path in listed)
