"""DCC, wavelet coherence and change points, from a manifest to group tests and pages."""

from pathlib import Path

import numpy as np
import pandas as pd

from connflow.io import load_array
from connflow.methods import DCC, ChangePoints, WaveletCoherence, feature_table
from tests.helpers import one, save_table, tsv, write

METHODS = {"dcc": DCC(), "wavelet_coherence": WaveletCoherence(), "change_points": ChangePoints()}


def test_planted_changes_reach_the_group_tests_in_a_mixed_cohort(connflow):
    rng, rows = np.random.default_rng(0), []
    for number in range(13):
        signals = rng.normal(size=(240 + 20 * (number % 3) if number < 12 else 40, 3))
        if number % 2:
            signals[:, 1] = signals[:, 0] * np.where(np.arange(len(signals)) < 120, 2, -2) + rng.normal(
                size=len(signals)
            )
        signals[30:33] = np.nan
        np.save(f"{number}.npy", signals)
        row = f"sub-{number:02d}", f"{number}.npy", [1.5, 2][number // 2 % 2], number % 2
        rows.append(dict(zip(("participant_id", "timeseries", "repetition_time", "patient"), row, strict=True)))
    names = dict(zip(("dcc", "wave", "cuts"), METHODS, strict=True))
    study = "".join(
        f'[analysis.{name}]\nmethod = "{method}"\n[analysis.{name}test]\nmethod = "group_glm"\ninput = "{name}"\n'
        'formula = "patient"\nn_permutations = 199\n'
        for name, method in names.items()
    )
    connflow(save_table("manifest.tsv", rows), "out", "all", "--config-file", write("study.toml", study), report=True)

    for name, method in names.items():
        results = tsv(one(f"out/group/{name}test", "*results.tsv"))
        assert results["p_fwe"][0] <= 0.05 and results["t"][0] > 0 and set(results["n"]) == {12}
        for field, expected in METHODS[method].compute(np.load("1.npy"), repetition_time=1.5)._asdict().items():
            published = load_array(one("out/sub-01/func", f"*stat-{name}_*_{field}.[tn]*"))
            np.testing.assert_allclose(published.values, expected.values, atol=1e-3)
            assert np.isfinite(feature_table([published], pd.DataFrame(rows[:1])).values).any()
    assert "robust test" in Path("out/report.html").read_text()
    page = Path("out/sub-01.html").read_text()
    assert all(
        f'alt="{title}"' in page
        for title in (
            "wave: phase",
            "wave: over time",
            "cuts",
        )
    )
    assert 'alt="Segment 2 of' in page
    assert "two segments need" in Path("out/sub-12.html").read_text()
    assert "[@" not in Path("out/report.html").read_text()
