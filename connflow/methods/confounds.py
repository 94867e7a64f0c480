"""Taking a strategy's regressors, and the volumes to censor, from confounds tables."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from connflow.errors import InputError, listing, suggest
from connflow.labeled import Array, LabeledArray
from connflow.methods.compcor import cosine_drifts
from connflow.methods.strategies import COSINES, MOTION, Strategy

_HEAD_RADIUS = 50.0  # millimetres, to turn rotations into displacement (Power et al. 2012)
_MASK_BY_PREFIX = {"w_comp_cor_": "WM", "c_comp_cor_": "CSF", "t_comp_cor_": "temporal"}
_FORM = re.compile(r"(.+)_(derivative1|power2)")


@dataclass
class Confounds:
    """The columns on offer for one run, and the CompCor columns among them by mask."""

    columns: dict[str, Array] = field(default_factory=dict)
    components: dict[str, list[str]] = field(default_factory=dict)
    source: str | None = None

    @classmethod
    def of(cls, table: LabeledArray | None) -> "Confounds":
        if table is None:
            return cls()
        columns = dict(zip(table.columns.str.casefold(), table.values.T, strict=True))
        masks, components = table.metadata.get("Masks", {}), defaultdict(list)
        # By length first: a_comp_cor_100 comes after a_comp_cor_99.
        for name in sorted((name for name in columns if "_comp_cor_" in name), key=lambda name: (len(name), name)):
            # Before fMRIPrep 21 all anatomical masks share one prefix, and only the sidecar tells them apart.
            if mask := masks.get(name) or _MASK_BY_PREFIX.get(name[:11]):
                components[mask].append(name)
        return cls(columns, dict(components), table.metadata.get("Source", "The confounds table"))

    def with_image(self, image: "Confounds", kept: Array, *, replace_components: bool) -> "Confounds":
        """Add what was computed from the image. Components come with the cosines they were filtered by.

        Mean signals are bridged where volumes are not `kept`, or derivatives would carry those volumes in.
        """

        def is_compcor(name: str) -> bool:
            return "_comp_cor_" in name or name.startswith("cosine")

        times = np.flatnonzero(kept)
        columns = {
            name: np.interp(np.arange(len(kept)), times, values[times]) if len(times) else values
            for name, values in image.columns.items()
            if not is_compcor(name)
        }
        columns |= {name: values for name, values in self.columns.items() if not is_compcor(name)}
        chosen = image if replace_components else self
        columns |= {name: values for name, values in chosen.columns.items() if is_compcor(name)}
        return Confounds(columns, chosen.components, self.source)

    def column(self, name: str) -> Array | None:
        """A column, with derivatives and squares worked out if the table lacks them."""
        if name in self.columns:
            return self.columns[name]
        if (form := _FORM.fullmatch(name)) and (base := self.column(form[1])) is not None:
            return np.diff(base, prepend=np.nan) if form[2] == "derivative1" else base**2
        return None

    def matching(self, pattern: str) -> list[str]:
        if not set(pattern) & set("*?["):
            return [pattern] if self.column(pattern) is not None else []
        return sorted(name for name in self.columns if fnmatchcase(name, pattern))

    def has_components_for(self, strategy: Strategy) -> bool:
        listed = [pattern for pattern in strategy.columns if "_comp_cor" in pattern]
        return all(map(self.matching, listed)) and all(self.components.get(m) for m, _ in strategy.components)

    def framewise_displacement(self) -> Array | None:
        """The table's own, or else Power's from the motion parameters. NaN for the first volume."""
        if np.isfinite(self.columns.get("framewise_displacement", np.nan)).any():
            return self.columns["framewise_displacement"]
        if not all(name in self.columns for name in MOTION):
            return None
        steps = np.abs(np.diff([self.columns[name] for name in MOTION], prepend=np.nan))
        return steps[:3].sum(axis=0) + _HEAD_RADIUS * steps[3:].sum(axis=0)

    def non_steady_volumes(self) -> int:
        flagged = [np.flatnonzero(self.columns[name] > 0) for name in self.matching("non_steady_state_outlier*")]
        return max((int(volumes[-1]) + 1 for volumes in flagged if len(volumes)), default=0)


def select_regressors(
    strategy: Strategy, confounds: Confounds, n_volumes: int, repetition_time: float, n_dropped: int
) -> tuple[dict[str, Array], list[str]]:
    """The strategy's columns by name, and remarks on where they fall short of its definition."""
    regressors: dict[str, Array | None] = {}
    notes, missing = [], []
    for pattern in strategy.columns:
        names = confounds.matching(pattern)
        regressors |= {name: confounds.column(name) for name in names}
        if not names and pattern == COSINES:
            regressors |= cosine_drifts(n_volumes, repetition_time, n_dropped)
        elif not names:
            missing.append(pattern)
    problems = [_describe_missing(missing, confounds)] if missing else []
    for mask, count in strategy.components:
        names = confounds.components.get(mask, [])[:count]
        regressors |= {name: confounds.columns[name] for name in names}
        if not names:
            problems.append(
                f"There are no CompCor components of the {mask} mask. Supply a confounds table (with its "
                "JSON sidecar) that has them, or tissue masks to compute them from, or choose another strategy."
            )
        elif count and len(names) < count:
            notes.append(f"Only {len(names)} of {count} {mask} CompCor components exist.")
    if problems:
        raise InputError(*problems)
    if any("_comp_cor_" in name for name in strategy.columns) and COSINES not in strategy.columns:
        notes.append(f"CompCor components were computed after high-pass filtering: add '{COSINES}' to the columns.")
    return {name: _with_first_row(name, values) for name, values in regressors.items()}, notes


def _describe_missing(missing: list[str], confounds: Confounds) -> str:
    bases = list(dict.fromkeys(re.sub(r"(_derivative1|_power2)+$", "", name) for name in missing))
    if confounds.source is None:
        return (
            f"There is no confounds table to take {listing(bases)} from; supply one, or choose a strategy "
            "that needs none, such as 'none'."
        )
    hint = suggest(bases[0], confounds.columns, otherwise="Add the columns or choose another strategy.")
    return f"{confounds.source} has no column {listing(bases)}. {hint}"


def _with_first_row(name: str, values: Array | None) -> Array:
    """Differences have no first value; like nilearn, take the second."""
    assert values is not None
    differenced = "derivative" in name or name in ("framewise_displacement", "dvars", "std_dvars", "rmsd")
    return np.concatenate([values[1:2], values[1:]]) if differenced and np.isnan(values[0]) else values


def drop_short_stretches(kept: Array, shortest: int) -> Array:
    """Censor every stretch of fewer than `shortest` kept volumes."""
    stretch = np.cumsum(~kept)
    return kept & (np.bincount(stretch, kept)[stretch] >= shortest)
