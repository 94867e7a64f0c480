"""Integration within networks and mutual information between them (Marrelec et al. 2008)."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from connflow.errors import InputError, counted, listing, suggest
from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import Cohort
from connflow.methods.estimators import UNDIRECTED, EstimatorName, FromCorrelations, UsableRun
from connflow.methods.features import average_rows
from connflow.methods.formulas import spelling
from connflow.methods.gaussian import log_determinant
from connflow.methods.threads import one_blas_thread

MAX_NETWORKS = 200
#: Each region's network: by the region's name, or in the order of the columns.
Networks = Mapping[str, str | None] | Sequence[str | None]
_NO_NETWORKS = (
    "The regions have no networks. Add a network column to the atlas's table or, for supplied signals, to the table "
    "given with --regions."
)


class NetworkInformation(NamedTuple):
    matrix: LabeledArray
    """Networks x networks: integration on the diagonal, mutual information elsewhere."""
    networks: LabeledArray
    """Networks x (n_regions, entropy, integration)."""


class CohortInformation(NamedTuple):
    means: LabeledArray
    """Like a run's networks, averaged over people."""
    matrices: list[LabeledArray]
    networks: list[LabeledArray]


class Integration(FromCorrelations):
    """Gaussian entropy and integration within each network, and mutual information between networks, in nats.

    Networks come from the atlas's table. A region missing in over 5% of people is dropped; a run that lacks another
    has n/a for that region's network.
    """

    estimator: EstimatorName = "ledoit_wolf"
    """How each run's correlation matrix is estimated. A study sets "precomputed" when the input is a matrix."""
    span: Literal["shortest", "whole"] = "shortest"
    """These measures grow as a run gets shorter, so longer runs are measured in stretches as long as the shortest.
    "whole" measures each run alone, at the participant level, and drops no regions."""

    def check_regions(self, regions: pd.DataFrame) -> None:
        _members(regions)

    @one_blas_thread()
    def compute(self, data: Any, *, networks: Networks | None = None) -> NetworkInformation:
        """One run's signals, or a precomputed matrix. `networks` is needed unless the data know theirs."""
        self.check_parameters()
        run = UsableRun.of(data, self.estimator)
        return _measure(run, _members_of(run.source, networks), None)

    @one_blas_thread()
    def compute_cohort(
        self,
        runs: Sequence[Any],
        *,
        participants: Sequence[str] | None = None,
        networks: Networks | None = None,
        n_threads: int = 1,
    ) -> CohortInformation:
        """All runs on the same regions and, given signals, on the same number of volumes."""
        self.check_parameters()
        cohort = Cohort(runs, self.estimator, participants)
        members = _members_of(cohort.runs[0].source, networks, cohort.dropped)
        lengths = [len(run.values) for run in cohort.runs]
        span = min(lengths) if self.span == "shortest" and self.estimator != "precomputed" else None
        results = []
        for at, run in enumerate(cohort.runs):
            with cohort.blaming(at):
                results.append(_measure(run, members, span))
        matrices, tables = map(list, zip(*results, strict=True))

        about = cohort.describe(filled="Networks are n/a where these are missing")
        if span and span < max(lengths):
            about["Notes"].append(
                f"Runs were measured in stretches of {span} volumes, the length of {cohort.names[np.argmin(lengths)]}; "
                "--min-time leaves out short runs."
            )
        first, people = tables[0], average_rows(np.array([table.values.ravel() for table in tables]), cohort.people)
        means = average_rows(people, np.zeros(len(people), int)).reshape(first.values.shape)
        summary = f"{counted(len(means), 'network')} of {len(members)} regions in {counted(len(runs), 'run')}."
        about |= {"Summary": summary, "Units": "nats", "NumberOfVolumes": span}
        return CohortInformation(LabeledArray(means, first.axes, first.labels, about), matrices, tables)


def _members(regions: pd.DataFrame, dropped: Sequence[str] = ()) -> pd.Series:
    """The network of each region that counts, by the region's name."""
    if "network" not in regions:
        raise InputError(_NO_NETWORKS)
    networks = regions.set_index("name")["network"].dropna().astype(str)
    plain = networks.map(spelling)  # or "visual" in one row would split Visual in two
    networks = networks.groupby(plain).transform(lambda names: names.value_counts().idxmax())
    networks = networks[(plain != "unassigned") & ~networks.index.isin(dropped)]
    if not len(networks):
        raise InputError(_NO_NETWORKS)
    if (count := networks.nunique()) > MAX_NETWORKS:
        raise InputError(f"The regions are in {count} networks, and the limit is {MAX_NETWORKS}; merge some.")
    return networks


def _members_of(source: LabeledArray, networks: Any, dropped: Sequence[str] = ()) -> pd.Series:
    names, regions = source.columns, pd.DataFrame(source.metadata.get("Regions", {}))
    if not names.is_unique:
        raise InputError(f"Several regions are called {listing(names[names.duplicated()])}; give each its own name.")
    if isinstance(networks, Mapping) or (isinstance(networks, pd.Series) and networks.index.inferred_type == "string"):
        regions = pd.DataFrame(list(networks.items()), columns=["name", "network"])
        for name in regions["name"][~regions["name"].isin(names)]:
            raise InputError(f"networks: there is no region '{name}'. {suggest(str(name), names)}")
    elif networks is not None:
        if len(networks) != len(names):
            raise InputError(f"There are {len(names)} regions but {len(networks)} networks; name one for each.")
        regions = pd.DataFrame({"name": names, "network": list(networks)})
    return _members(regions, [*dropped, *source.metadata.get("DroppedRegions", [])])


def _information(run: UsableRun, members: pd.Series) -> Array:
    """Networks x networks, in the order in which `members` first names them."""
    matrix, details = run.estimate()
    places, (codes, _) = run.source.columns[run.usable].get_indexer(members.index), pd.factorize(members)
    parts = [places[codes == code] for code in range(codes.max() + 1)]

    def integration(*which: int) -> float:
        chosen = np.concatenate([parts[at] for at in which])
        if (chosen < 0).any():
            return np.nan
        block = matrix[np.ix_(chosen, chosen)]
        run.check_invertible(block, details)
        return 0.0 - log_determinant(block) / 2

    values = np.diag([integration(at) for at in range(len(parts))])
    for one, other in combinations(range(len(parts)), 2):
        values[one, other] = values[other, one] = integration(one, other) - values[one, one] - values[other, other]
    return values


def _measure(run: UsableRun, members: pd.Series, span: int | None) -> NetworkInformation:
    """With a `span`, the mean over as few evenly spaced stretches of that many volumes as cover the run."""
    run = run.only(run.source.columns.isin(members.index))
    stretches = [run]
    if span and span < len(run.values):
        starts = np.linspace(0, len(run.values) - span, -(-len(run.values) // span)).round().astype(int)
        stretches = [run.part(run.values[start : start + span]) for start in starts]
    values = np.mean([_information(stretch, members) for stretch in stretches], axis=0)

    sizes = members.groupby(members, sort=False).size()
    labels, within = pd.Index(list(sizes.index), dtype=object), values.diagonal()
    lacking = list(members.index.difference(run.source.columns[run.usable]))
    about = {key: value for key, value in run.source.inherited().items() if key != "Regions"}
    about |= {"Estimator": run.estimator, "Units": "nats", "MissingRegions": lacking}
    about["NumberOfVolumes"] = stretches[0].n_volumes
    own = {
        "RelationshipMeasure": "mutual information",
        "Scale": "linear",
        "ValidDiagonal": True,
        "DiagonalMeasure": "integration",
        "Notes": ["A network is n/a because one of its regions is missing."] * bool(lacking),
    }
    table = np.column_stack([sizes, sizes * np.log(2 * np.pi * np.e) / 2 - within, within])
    columns = pd.Index(["n_regions", "entropy", "integration"])
    return NetworkInformation(
        LabeledArray(values, ("region", "region"), {"region": labels}, about | UNDIRECTED | own),
        LabeledArray(table, ("network", "statistic"), {"network": labels, "statistic": columns}, about),
    )
