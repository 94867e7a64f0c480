from pathlib import Path

import pandas as pd
import pytest

from connflow.errors import InputError
from connflow.io.events import find_events, read_events
from tests.helpers import write


@pytest.mark.parametrize(
    "text",
    [
        "onset\tduration\ttrial_type\n1.5\t2\tgo left\n9\t0\tn/a\n",
        "\ufeffEvents of run 1\r\n\r\nOnset;Duration;trial_type\r\n1,5;2;go left\r\n;;\r\n9;0;\r\n",
        '"onset","duration","trial_type"\n1.5,2,"go left"\n9,0,NA\n',
    ],
)
def test_events_as_people_save_them(text):
    expected = pd.DataFrame(
        {"onset": [1.5, 9], "duration": [2.0, 0], "trial_type": pd.Series(["go left", None], dtype=object)}
    )
    pd.testing.assert_frame_equal(read_events(write("events.txt", text)), expected)


def test_a_label_for_each_volume():
    assert read_events(write("a.txt", "sleep stage\nN1\nn/a\nwake\n"))["sleep stage"].tolist() == ["N1", None, "wake"]
    assert read_events(write("b.csv", "Night 1\nvolume,Stage\n1,0\n2,2\n"), ["stage"])["Stage"].tolist() == [0, 2]
    with pytest.raises(InputError, match=r"c\.tsv, line 2: column 'onset' holds '00:12'"):
        read_events(write("c.tsv", "onset\tduration\n00:12\t2\n"))


def test_the_nearest_table_that_fits_the_run_is_found():
    names = "task-a_events.tsv", "sub-1/func/sub-1_task-a_run-01_events.tsv", "sub-1/func/sub-1_task-a_acq-x_events.tsv"
    top, own, _ = (write(f"bids/{name}", "") for name in names)
    runs = [{"sub": "1", "task": task, "run": run} for task, run in ("a1", "a2", "b1")]
    assert [find_events(Path("bids").absolute(), run) for run in runs] == [own, top, None]
