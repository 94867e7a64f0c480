"""Whether the windows of two runs, or of a run and a saved model, can be compared."""

from typing import Any

import numpy as np

from connflow.errors import InputError, listing
from connflow.labeled import LabeledArray
from connflow.methods.features import check_alike


def is_model(model: LabeledArray, axis: str) -> bool:
    return model.axes == (axis, "region", "region") and "Windowing" in model.metadata


def check_model(model: LabeledArray | None, axis: str) -> None:
    if model is not None and not (isinstance(model, LabeledArray) and is_model(model, axis)):
        raise InputError(
            f"This is no model of {axis}s; give the *_model.npz of an earlier study, or what compute gave."
        )


def regions_of(windows: Any) -> list[str] | None:
    """Of one run's windows, or of the first of several; None for plain arrays."""
    first = windows[0] if isinstance(windows, list | tuple) and len(windows) else windows
    return getattr(first, "metadata", {}).get("EdgeRegions")


def check_regions(windows: Any, fitted: list[str] | None) -> None:
    if fitted and (own := regions_of(windows)) and own != fitted:
        raise InputError(
            "These windows have other regions than those of the fit, or another order; reorder the signals."
        )


def check_windowing(name: str, own: dict[str, Any], other: str, theirs: dict[str, Any]) -> None:
    """A key that one side lacks is a later addition, or belongs to another estimator, which other keys show."""
    if key := next((key for key in own if own[key] != theirs.get(key, own[key])), None):
        raise InputError(
            f"The windows of {name} have {key} = {own[key]}, but those of {other} have {theirs[key]}; "
            "make them with the same settings."
        )


def check_run(
    name: str, about: dict[str, Any], first_name: str, first: dict[str, Any], like: LabeledArray | None
) -> None:
    """Of the metadata of one run's windows, against those of the first run and of any saved model."""
    if "EdgeRegions" not in about:
        raise InputError(f"{name} is not a result of sliding_window or the like; give each run's windows.")
    one, other = (LabeledArray(np.empty(0), ("window",), {}, metadata) for metadata in (first, about))
    check_alike(one, other, lambda: f"{first_name} and {name}")
    whose, wanted = ("the saved model", like.metadata) if like else (first_name, first)
    regions = like.columns if like else first["EdgeRegions"]
    if (odd := set(regions) ^ set(about["EdgeRegions"])) or len(regions) != len(about["EdgeRegions"]):
        raise InputError(
            f"{name} and {whose} do not have the same regions: they differ in {listing(sorted(odd), 5)}. "
            "Use one atlas, or name the columns alike with --regions."
        )
    own, theirs = (
        {key: metadata.get(key) for key in ("RelationshipMeasure", "AtlasChecksum", "Strategy", "Filter")}
        | metadata["Windowing"]
        for metadata in (about, wanted)
    )
    check_windowing(name, own, whose, theirs)
