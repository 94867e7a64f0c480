import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from connflow.errors import InputError
from connflow.labeled import LabeledArray
from connflow.methods import Connectivity, Denoising, GroupGLM


def test_a_method_is_a_scikit_learn_estimator():
    method = clone(Connectivity(kind="precision")).set_params(estimator="oas")
    assert method.get_params() == {
        "kind": "precision",
        "estimator": "oas",
        "alpha": None,
        "tol": None,
        "max_iter": None,
    }
    with pytest.raises(TypeError):
        Connectivity("precision")


def test_all_mistakes_are_named_together_with_suggestions():
    with pytest.raises(InputError) as error:
        GroupGLM.from_settings({"n_permutation": 5, "min_present": 2})
    text = str(error.value)
    assert len(error.value.problems) == 3
    assert "formula: this key is required" in text
    assert "Did you mean 'n_permutations'?" in text
    assert "min_present: got 2 but needs a number >= 0 and <= 1" in text


def test_a_misspelt_choice_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'ledoit_wolf'"):
        Connectivity(estimator="ledoit-wolf").compute(np.eye(4))


@pytest.mark.parametrize("value", ["0.5", float("nan"), -1])
def test_values_set_in_python_are_checked_before_computing(value):
    with pytest.raises(InputError, match="fd_thresh"):
        Denoising(strategy="none", fd_thresh=value).compute(np.eye(20), repetition_time=2)


def test_labels_must_fit_their_axis():
    with pytest.raises(ValueError, match="3 positions but 2 labels"):
        LabeledArray(np.eye(3), ("region", "region"), {"region": pd.Index(["a", "b"])})
