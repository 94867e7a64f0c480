import json

import numpy as np
import pandas as pd
import pytest

from connflow.errors import InputError
from connflow.io import files
from connflow.io.arrays import load_array, save_array
from connflow.labeled import LabeledArray
from tests.helpers import matrix, tsv, write

NAMES = ["é", "007", 'a "b"', "=x"]
VALUES = np.random.default_rng(0).normal(size=(4, 4)) * [1e-300, 1, 1e22, np.nan]
EDGES = pd.MultiIndex.from_arrays([NAMES, NAMES[::-1]], names=["source", "target"])
ARRAYS = {
    "matrix": matrix(VALUES, NAMES, Scale="linear"),
    "signals": LabeledArray(VALUES, ("volume", "region"), {"region": pd.Index(NAMES)}),
    "edges": LabeledArray(VALUES, ("feature", "statistic"), {"feature": EDGES, "statistic": pd.Index(NAMES)}),
    "vector": LabeledArray(np.arange(4.0), ("region",), {"region": pd.Index(NAMES)}),
}


@pytest.mark.parametrize("extension", ["npz", "tsv"])
@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_arrays_come_back_to_the_last_bit(tmp_path, array, extension):
    loaded = load_array(save_array(array, tmp_path / f"array.{extension}"))
    np.testing.assert_array_equal(loaded.values, array.values)
    assert (loaded.axes, loaded.metadata) == (array.axes, array.metadata)
    assert {axis: list(index) for axis, index in loaded.labels.items()} == {
        axis: list(index) for axis, index in array.labels.items()
    }


def test_a_published_matrix_is_an_ordinary_table(tmp_path):
    table = tsv(save_array(matrix(VALUES, "abcd"), tmp_path / "m.tsv"), index_col="Node")
    np.testing.assert_array_equal(table, VALUES)
    assert list(table.index) == list(table.columns) == list("abcd")


def test_a_users_own_matrix_is_read_by_label_and_known_for_a_correlation():
    loaded = load_array(write("m.csv", "Node,b,a\na,0.3,1\nb,1,0.3\n"))
    np.testing.assert_array_equal(loaded.values, [[1, 0.3], [0.3, 1]])
    assert loaded.metadata == {"Directed": False, "Scale": "correlation"}


def test_format_1_stays_readable(tmp_path):
    """Spelt out by hand: a change that breaks this test needs a migration, not a new fixture."""
    sidecar = (
        '{"Scale": "correlation", "FormatVersion": 1, "Axes": ["region", "region"], "LabelNames": {"region": ["Node"]}}'
    )
    write("m.json", sidecar)
    values = np.array([[1, np.nan], [np.nan, 1]])
    np.savez("m.npz", values=values, metadata=np.array(sidecar.encode()), labels_region=np.array([["a", "b"]]))
    for path in (write("m.tsv", "Node\ta\tb\na\t1.0\tn/a\nb\tn/a\t1\n"), tmp_path / "m.npz"):
        loaded = load_array(path)
        np.testing.assert_array_equal(loaded.values, values)
        assert (list(loaded.columns), loaded.metadata) == (["a", "b"], {"Scale": "correlation"})


def test_a_newer_format_is_refused(tmp_path):
    save_array(ARRAYS["matrix"], tmp_path / "m.tsv")
    write("m.json", json.dumps(json.loads((tmp_path / "m.json").read_text()) | {"FormatVersion": 99}))
    with pytest.raises(InputError, match="newer connflow"):
        load_array(tmp_path / "m.tsv")


@pytest.mark.parametrize("extension", ["npz", "tsv"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, extension):
    path = save_array(ARRAYS["matrix"], tmp_path / f"m.{extension}")
    path.write_bytes(path.read_bytes()[:-70])
    with pytest.raises(InputError, match=path.name):
        load_array(path)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path, write_bytes = write("result.tsv", "old"), files.Path.write_bytes

    def full_disk(self, content):
        write_bytes(self, content[:2])
        raise OSError("no space left")

    monkeypatch.setattr(files.Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="no space"):
        files.write_bytes(path, b"new content")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
