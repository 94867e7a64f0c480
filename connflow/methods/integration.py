"""Integration within networks and mutual information between them (Marrelec et al. 2008)."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connflow.errors import InputError, suggest
from connflow.labeled import LabeledArray
from connflow.methods.estimators import UNDIRECTED, EstimatorName, FromCorrelations, UsableRun
from connflow.methods.gaussian import log_determinant

MAX_NETWORKS = 200
_NO_NETWORKS = (
    "The regions have no networks. Add a network column to the atlas's table or, for supplied signals, to the table "
    "given with --regions."
)


class NetworkInformation(NamedTuple):
    matrix: LabeledArray
    """Networks x networks: integration on the diagonal, mutual information elsewhere."""
    networks: LabeledArray
    """Networks x (n_regions, entropy, integration)."""


class Integration(FromCorrelations):
    """Gaussian entropy and integration within each network, and mutual information between networks, in nats.

    Networks come from the atlas's table. A network is n/a in a run that lacks one of its regions.
    """

    estimator: EstimatorName = "ledoit_wolf"
    """How each run's correlation matrix is estimated. A study sets "precomputed" when the input is a matrix."""
    leave_out: list[str] | None = None
    """Regions to ignore in everybody, such as those that are often uncovered."""

    def check_regions(self, regions: pd.DataFrame) -> None:
        self._members(regions)

    def _members(self, regions: pd.DataFrame, dropped: Sequence[str] = ()) -> pd.Series:
        """The network of each region that counts, by the region's name."""
        if "network" not in regions:
            raise InputError(_NO_NETWORKS)
        networks = regions.set_index("name")["network"]
        for name in self.leave_out or []:
            if name not in networks.index:
                raise InputError(f"leave_out: there is no region '{name}'. {suggest(name, networks.index)}")
        ignored = (
            networks.isna() | (networks == "unassigned") | networks.index.isin([*(self.leave_out or []), *dropped])
        )
        if ignored.all():
            raise InputError(_NO_NETWORKS)
        if (count := networks[~ignored].nunique()) > MAX_NETWORKS:
            raise InputError(f"The regions are in {count} networks, and the limit is {MAX_NETWORKS}; merge some.")
        return networks[~ignored].astype(str)

    def compute(self, data: Any, *, networks: Sequence[str | None] | None = None) -> NetworkInformation:
        """Signals, or a precomputed matrix. `networks` names each column's network, unless the data know them."""
        self.check_parameters()
        run = UsableRun.of(data, self.estimator)
        names, about = run.source.columns, run.source.inherited()
        regions = pd.DataFrame(about.pop("Regions", {}))
        if networks is not None:
            if len(networks) != len(names):
                raise InputError(f"There are {len(names)} regions but {len(networks)} networks; name one for each.")
            regions = pd.DataFrame({"name": names, "network": list(networks)})
        members = self._members(regions, run.source.metadata.get("DroppedRegions", []))
        run = run.only(names.isin(members.index))
        matrix, details = run.estimate()
        places = pd.Series(names[run.usable].get_indexer(members.index), members.index)
        blocks = {network: part.to_numpy() for network, part in places.groupby(members, sort=False)}

        def integration(*which: int) -> float:
            chosen = np.concatenate([parts[at] for at in which])
            if (chosen < 0).any():
                return np.nan
            block = matrix[np.ix_(chosen, chosen)]
            run.check_invertible(block, details)
            return 0.0 - log_determinant(block) / 2

        parts, labels = list(blocks.values()), pd.Index(list(blocks), dtype=object)
        within, sizes = np.array([integration(at) for at in range(len(parts))]), np.array([*map(len, parts)])
        values = np.diag(within)
        for one, other in combinations(range(len(parts)), 2):
            values[one, other] = values[other, one] = integration(one, other) - within[one] - within[other]
        entropy = sizes * np.log(2 * np.pi * np.e) / 2 - within

        lacking = members[places < 0]
        note = "A network is n/a because one of its regions is missing; leave_out can ignore that region in everybody."
        about |= details | {"Estimator": self.estimator, "Units": "nats", "MissingRegions": list(lacking.index)}
        own = {
            "RelationshipMeasure": "mutual information",
            "Scale": "linear",
            "ValidDiagonal": True,
            "DiagonalMeasure": "integration",
            "Notes": [note] * bool(len(lacking)),
        }
        statistics = {"network": labels, "statistic": pd.Index(["n_regions", "entropy", "integration"])}
        return NetworkInformation(
            LabeledArray(values, ("region", "region"), {"region": labels}, about | UNDIRECTED | own),
            LabeledArray(np.column_stack([sizes, entropy, within]), ("network", "statistic"), statistics, about),
        )
