"""How often group_glm reports a finding at FWE 0.05: python -m benchmarks.calibration [MANIFEST]

With a manifest of ABIDE's regional signals (.npy), diagnoses are also shuffled within site.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.mass_univariate import permuted_ols
from threadpoolctl import threadpool_limits

from benchmarks.harness import row
from connflow.methods import Connectivity, GroupGLM, feature_table

STUDIES, DRAWS, ABIDE_DRAWS, EDGES = 2000, 199, 999, 300
#: Group sizes, the first group's standard deviation, the kind of errors, and the effect planted in one edge.
CASES = [
    ((30, 30), 1, "normal", 0),
    ((15, 45), 1, "normal", 0),
    ((15, 45), 1, "exponential", 0),
    ((30, 30), 3, "normal", 0),
    ((15, 45), 3, "normal", 0),
    ((15, 45), 1 / 3, "normal", 0),
    ((5, 15), 3, "normal", 0),
    ((15, 45), 1, "normal", 1.4),
]


def simulated(sizes, spread, errors, effect):
    rng, hits = np.random.default_rng(0), np.zeros(2)
    group = np.repeat([1.0, 0], sizes)
    for study in range(STUDIES):
        covariates = rng.normal(size=(len(group), 2)) + np.outer(group, [0.5, 0])
        edges = getattr(rng, errors)(size=(len(group), EDGES)) * np.where(group, spread, 1)[:, None]
        edges[:, 0] += effect * group
        people = pd.DataFrame(covariates, columns=["a", "b"]).assign(group=group)
        model = GroupGLM(formula="group + a + b", contrast="group", n_permutations=DRAWS, random_state=study)
        peer = permuted_ols(group[:, None], edges, covariates, n_perm=DRAWS, random_state=study, verbose=0)
        both = np.array([model.compute(edges, people)["p_fwe"], 10 ** -peer["logp_max_t"][0]])
        hits += (both[:, 0] if effect else both.min(axis=1)) <= 0.05 + 1e-9
    return hits / STUDIES


def shuffled(manifest):
    people, rng, hits = pd.read_csv(manifest, sep="\t"), np.random.default_rng(0), 0
    matrices = (Connectivity().compute(np.load(manifest.parent / path)) for path in people["timeseries"])
    table, formula = feature_table(matrices, people[["participant_id"]]), "diagnosis + age + sex + site + mean_fd"
    for study in range(STUDIES):
        people["diagnosis"] = people.groupby("site")["diagnosis"].transform(rng.permutation)
        model = GroupGLM(
            formula=formula, contrast="diagnosis", blocks="site", n_permutations=ABIDE_DRAWS, random_state=study
        )
        hits += np.nanmin(model.compute(table, people)["p_fwe"]) <= 0.05
    return hits / STUDIES


if __name__ == "__main__":
    threadpool_limits(1)
    row("Group sizes", "First group's SD", "Errors", "Effect", "connflow", "Permuted plain t (nilearn)")
    row(*["---"] * 6)
    for manifest in sys.argv[1:]:
        row("ABIDE, shuffled", "", "real", "none", f"{shuffled(Path(manifest)):.1%}", "")
    for sizes, spread, errors, effect in CASES:
        rates = (f"{rate:.1%}" for rate in simulated(sizes, spread, errors, effect))
        row("{} and {}".format(*sizes), f"{spread:.2g}", errors, effect or "none", *rates)
