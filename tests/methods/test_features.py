import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connflow.errors import Excluded, InputError
from connflow.labeled import LabeledArray
from connflow.methods import QCFC, GroupMean, feature_table, to_matrix
from tests.helpers import matrix

R = np.array([[1, 0.1, 0.2], [0.1, 1, 0.3], [0.2, 0.3, 1]])


def runs(*people):
    return pd.DataFrame({"participant_id": [f"sub-{person}" for person in people], "run": map(str, range(len(people)))})


def test_features_are_aligned_by_label_and_transformed_once():
    results = [matrix(R, "abc"), matrix(R[::-1, ::-1], "cba"), matrix(R[1:, 1:], "cb"), matrix(R[1:, 1:], "da")]
    for result in results:
        result.metadata["Scale"] = "correlation"
    table = feature_table(results, runs(1, 2, 3, 4))
    assert list(table.columns) == [("a", "b"), ("a", "c"), ("b", "c"), ("a", "d")]
    nan = np.nan
    expected = [[0.1, 0.2, 0.3, nan], [0.1, 0.2, 0.3, nan], [nan, nan, 0.3, nan], [nan, nan, nan, 0.3]]
    np.testing.assert_allclose(table.values, np.arctanh(expected))
    assert table.metadata["Scale"] == "fisher_z"


def test_other_scales_are_left_alone_and_the_matrix_can_be_rebuilt():
    table = feature_table([matrix(R, "cab", Scale="linear")], runs(1))
    rebuilt = to_matrix(table.values[0], table.columns)
    assert list(rebuilt.columns) == list("cab")
    np.testing.assert_array_equal(rebuilt.values, np.where(np.eye(3), np.nan, R))


def test_vectors_stacks_and_directed_matrices_flatten_too():
    names, states = pd.Index(list("abc")), pd.Index(["s1", "s2"])
    stack = LabeledArray(np.array([R, 2 * R]), ("state", "region", "region"), {"state": states, "region": names})
    grid = LabeledArray(R[:2], ("state", "region"), {"state": states, "region": names})
    for result, label, value, count in [
        (LabeledArray(R[0], ("region",), {"region": names}), "c", 0.2, 3),
        (grid, "s2:c", 0.3, 6),
        (stack, ("s2", "b", "c"), 0.6, 6),
        (matrix(np.tril(R), "abc", Directed=True), ("c", "b"), 0.3, 9),
    ]:
        table = feature_table([result], runs(1))
        assert (table[label].item(), len(table.columns)) == (value, count)


def test_a_mixture_of_atlas_editions_is_refused():
    with pytest.raises(InputError, match=r"sub-1 .* and sub-2 .* different editions of the atlas"):
        feature_table([matrix(R, "abc", AtlasChecksum=checksum) for checksum in "xy"], runs(1, 2))


def test_a_group_mean_counts_each_person_once_and_averages_z():
    results = [matrix([[1, r], [r, 1]], "ab", Scale="correlation") for r in (0.1, 0.3, 0.9)]
    people = pd.DataFrame({"participant_id": ["sub-2", "sub-1"], "group": ["y", "x"]})
    everybody, x, y = GroupMean(by=["group"]).compute(feature_table(results, runs(1, 1, 2)), people)
    first = np.arctanh([0.1, 0.3]).mean()
    assert everybody.values[0, 1] == pytest.approx(np.tanh((first + np.arctanh(0.9)) / 2))
    assert (x.metadata["Group"], x.values[0, 1], y.values[0, 1]) == ({"group": "x"}, np.tanh(first), pytest.approx(0.9))


def test_qc_fc_equals_scipy_and_finds_a_planted_distance_dependence():
    rng, places = np.random.default_rng(0), np.arange(8.0) ** 1.5
    motion, closeness = rng.uniform(size=40), np.exp(-np.abs(places[:, None] - places) / 5)
    regions = {"name": list("abcdefgh"), "x": list(places), "y": [0] * 8, "z": [0] * 8}
    results = [matrix(rng.normal(0, 0.2, (8, 8)) + moved * closeness, "abcdefgh", Regions=regions) for moved in motion]
    results[3].values[0, 1] = np.nan
    table, people = feature_table(results, runs(*range(40))), runs(*range(40)).assign(mean_fd=motion)
    result = QCFC().compute(table, people.sample(frac=1, random_state=0))
    expected = stats.pearsonr(np.delete(table.values[:, 0], 3), np.delete(motion, 3))
    np.testing.assert_allclose(result.values[0], [39, expected.statistic, expected.pvalue, 1])
    assert result.metadata["DistanceDependence"] < -0.7
    with pytest.raises(Excluded, match="mean_fd"):
        QCFC().compute(table, people.drop(columns="mean_fd"))
