"""A small two-group, two-site study with a known answer."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from connflow.labeled import Array
from connflow.methods.compcor import CompCor
from connflow.methods.confounds import Confounds
from connflow.methods.grids import Grid
from connflow.methods.simtb_states import draw_states
from connflow.methods.strategies import MOTION
from connflow.parameters import Method, Seed

#: Right-hemisphere centres in MNI millimetres; each has a mirror image.
_CENTRES = {
    "Visual": {"Calcarine": (14, -86, 4), "Lateral": (40, -74, -2), "Cuneus": (16, -76, 32)},
    "Motor": {"Hand": (38, -22, 52), "Face": (52, -8, 26), "Foot": (12, -20, 62)},
    "Control": {"Frontal": (42, 26, 26), "Parietal": (38, -50, 46), "Pole": (30, 48, 4)},
    "Default": {"Precuneus": (10, -52, 32), "Angular": (48, -58, 22), "Prefrontal": (10, 44, 22)},
}
_PLANTED = [(f"{side}_Default_Precuneus", f"{side}_Control_Frontal") for side in "LR"] + [
    ("L_Default_Prefrontal", "L_Control_Parietal"),
    ("R_Default_Prefrontal", "R_Control_Parietal"),
]
#: Per state: what is added to the correlation between two whole networks. The planted edges' networks are spared.
_COUPLINGS = (
    {("Visual", "Control"): 0.35, ("Motor", "Default"): 0.35},
    {("Visual", "Control"): -0.4, ("Motor", "Default"): -0.4},
    {("Visual", "Default"): 0.35, ("Motor", "Control"): -0.4},
)
_DWELL_SECONDS = 100.0
_REPETITION_TIMES = {"north": 2.0, "south": 1.5}
_MIDDLE = np.array([0.0, -18.0, 14.0])
_SETTLING_VOLUMES = 2


@dataclass(frozen=True, eq=False)
class Head:
    """The anatomy that all simulated people share, as flat volumes."""

    grid: Grid
    brain: Array
    tissues: dict[str, Array]
    labels: Array
    regions: pd.DataFrame


@dataclass(frozen=True, eq=False)
class SimulatedRun:
    bold: Array
    """Volumes x voxels."""
    confounds: pd.DataFrame
    components: dict[str, list[str]]
    signals: Array
    """Volumes x regions: the neural signals, before any noise."""


class Simulation(Method):
    """Patients and controls at two sites, with head motion, physiological noise and a planted difference.

    Patients move more than controls, so an analysis that skips denoising finds differences that are not there.
    """

    n_participants: Annotated[int, Ge(1), Le(2000)] = 24
    """How many people; groups and sites alternate."""
    n_volumes: Annotated[int, Ge(20), Le(2000)] = 160
    """Volumes in each run."""
    effect: Annotated[float, Ge(0), Le(0.5)] = 0.45
    """How much higher the correlation of four Default-Control edges is in patients."""
    voxel_size: Annotated[float, Ge(3), Le(10)] = 7.0
    """In millimetres."""
    n_states: Annotated[int, Ge(1), Le(len(_COUPLINGS))] = 1
    """Between how many states the coupling of whole networks switches, in both groups alike."""
    random_state: Seed = 0
    """Seed of everything random."""

    def participants(self) -> pd.DataFrame:
        self.check_parameters()
        people = two_groups(np.random.default_rng([self.random_state, 0]), self.n_participants)
        people.insert(2, "site", np.array(list(_REPETITION_TIMES))[people.index // 2 % 2])
        return people.assign(repetition_time=people["site"].map(_REPETITION_TIMES))

    def planted_edges(self) -> pd.DataFrame:
        return pd.DataFrame(_PLANTED if self.effect else [], columns=["source", "target"]).assign(effect=self.effect)

    def head(self) -> Head:
        low, high = np.array([-77.0, -112, -56]), np.array([77.0, 77, 84])
        affine = np.diag([*[self.voxel_size] * 3, 1])
        affine[:3, 3] = low
        grid = Grid(tuple(((high - low) // self.voxel_size + 1).astype(int).tolist()), affine)
        points = grid.millimetres(grid.indices(np.arange(grid.size))).T
        depth = np.linalg.norm((points - _MIDDLE) / [70, 88, 62], axis=1)
        rows = [
            (f"{side}_{network}_{area}", network, sign * x, y, z)
            for network, areas in _CENTRES.items()
            for area, (x, y, z) in areas.items()
            for side, sign in (("L", -1), ("R", 1))
        ]
        regions = pd.DataFrame(rows, columns=["name", "network", "x", "y", "z"])
        regions.insert(0, "index", regions.index + 1)
        distance = np.array([np.linalg.norm(points - row[2:], axis=1) for row in rows])
        cortex = (depth < 1) & (depth > 0.46) & (distance.min(axis=0) < 22)
        tissues = {"WM": (depth > 0.24) & (depth < 0.44), "CSF": depth < 0.2}
        return Head(grid, depth < 1, tissues, np.where(cortex, distance.argmin(axis=0) + 1, 0), regions)

    def correlation(self, regions: pd.DataFrame, group: str) -> Array:
        """The true correlation of the neural signals in the long run, in which all states take equal time."""
        mean: Array = self.state_correlations(regions, group).mean(axis=0)
        return mean

    def state_correlations(self, regions: pd.DataFrame, group: str) -> Array:
        """States x regions x regions: the true correlation of the neural signals in each state."""
        networks, names = regions["network"].to_numpy(), pd.Index(regions["name"])
        matrix = np.where(networks[:, None] == networks, 0.4, 0.05)
        np.fill_diagonal(matrix, 1)
        for pair in _PLANTED if group == "patient" else []:
            one, other = names.get_indexer(list(pair))
            matrix[one, other] = matrix[other, one] = matrix[one, other] + self.effect
        matrices = np.tile(matrix, (self.n_states, 1, 1))
        for state, couplings in enumerate(_COUPLINGS[: self.n_states] if self.n_states > 1 else []):
            for (first, second), change in couplings.items():
                between = np.outer(networks == first, networks == second)
                matrices[state] += change * (between | between.T)
        return matrices

    def states(self, number: int) -> Array:
        """The state of each volume, from 0, of the participant in row `number`."""
        # A control and the next patient share a sequence. Chance differences between the groups in time spent in
        # each state would be real differences in static connectivity, beside the planted ones.
        rng = np.random.default_rng([self.random_state, 2, number // 2])
        seconds = self.participants()["repetition_time"][number]
        return draw_states(rng, np.full(self.n_states, _DWELL_SECONDS), self.n_volumes, seconds)

    def run(self, head: Head, number: int) -> SimulatedRun:
        """The run of the participant in row `number`."""
        person = self.participants().iloc[number]
        rng = np.random.default_rng([self.random_state, 1, number])
        length, brain = self.n_volumes, np.flatnonzero(head.brain)
        mixings = np.linalg.cholesky(self.state_correlations(head.regions, person["group"]))
        sources = _slow_noise(rng, length, len(head.regions), 0.3)
        signals = np.choose(self.states(number)[:, None], [sources @ mixing.T for mixing in mixings])
        motion = _head_motion(rng, length, restless=person["group"] == "patient")
        physiology = _slow_noise(rng, length, 3, 0.6)

        points = (head.grid.millimetres(head.grid.indices(brain)).T - _MIDDLE) / 70
        labels, wet = head.labels[brain], head.tissues["CSF"][brain]
        steps = np.diff(motion, axis=0, prepend=motion[:1]) * [1, 1, 1, 50, 50, 50]
        values = rng.normal(0, 12 if person["site"] == "north" else 15, (length, len(brain)))
        values += 1000 - 150 * head.tissues["WM"][brain] + 300 * wet
        values += 8 * signals[:, labels - 1] * (labels > 0)
        values += 6 * physiology @ (1 + rng.normal(0, 0.5, (3, len(brain))) + wet)
        values += 40 * steps @ (0.5 + rng.normal(0, 1, (6, 3)) @ points.T)
        values += np.outer(np.cos(np.pi * (np.arange(length) + 0.5) / length), 6 + 4 * points[:, 2])
        values[:_SETTLING_VOLUMES] += 120

        tissues = {name: voxels[brain] for name, voxels in head.tissues.items()}
        computed = CompCor().compute(
            values, repetition_time=person["repetition_time"], tissues=tissues, n_dropped=_SETTLING_VOLUMES
        )
        bold = np.zeros((length, head.grid.size), np.float32)
        bold[:, brain] = values
        table = _confounds_table(motion, Confounds.of(computed), values)
        return SimulatedRun(bold, table, computed.metadata["Components"], signals)


def two_groups(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Controls and patients in turn, with ages that have no effect."""
    numbers = np.arange(count)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{number + 1:02d}" for number in numbers],
            "group": np.where(numbers % 2, "patient", "control"),
            "age": rng.uniform(18, 45, count).round(1),
        }
    )


def _slow_noise(rng: np.random.Generator, length: int, count: int, memory: float) -> Array:
    """First-order autoregressive columns of unit variance."""
    values = rng.normal(size=(length, count))
    for row in range(1, length):
        values[row] = memory * values[row - 1] + np.sqrt(1 - memory**2) * values[row]
    return values


def _head_motion(rng: np.random.Generator, length: int, *, restless: bool) -> Array:
    """A random walk with occasional jerks: three translations in millimetres, three rotations in radians."""
    size = (0.028 if restless else 0.02) * rng.lognormal(0, 0.3)
    jerks = rng.random((length, 1)) < (0.04 if restless else 0.015)
    return np.cumsum(rng.normal(size=(length, 6)) * np.where(jerks, 0.2, size), axis=0) / [1, 1, 1, 50, 50, 50]


def _confounds_table(motion: Array, computed: Confounds, values: Array) -> pd.DataFrame:
    """Laid out as fMRIPrep 21 and later do."""
    known = Confounds(dict(zip(MOTION, motion.T, strict=True)) | computed.columns)
    forms = ("_derivative1", "_power2", "_derivative1_power2")
    bases = (*MOTION, "white_matter", "csf", "global_signal")
    change = np.sqrt(np.mean(np.diff(values, axis=0, prepend=np.nan) ** 2, axis=1))
    columns = known.columns | {base + form: known.column(base + form) for base in bases for form in forms}
    columns |= {"framewise_displacement": known.framewise_displacement(), "std_dvars": change / np.nanmedian(change)}
    volumes = np.arange(len(motion))
    columns |= {f"non_steady_state_outlier{at:02d}": (volumes == at) * 1.0 for at in range(_SETTLING_VOLUMES)}
    return pd.DataFrame(columns)
