"""Figures of one run: the atlas on its image, and its signals before and after denoising."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps

from connflow.io.records import Record
from connflow.labeled import Array, LabeledArray
from connflow.reports.canvas import BLUE, RED, Frame, Panel, box, drawing, new_figure, rounded_up, styled, table_panel
from connflow.reports.matrices import Ticks, label_margin, matrix_panel, network_order, region_ticks, regions_of

_CARPET = colormaps["gray"].with_extremes(bad="#f2c4bd")
_MEASURES = {
    "n_volumes": "Volumes",
    "n_dropped": "Dropped",
    "n_censored": "Censored",
    "seconds_kept": "Kept (s)",
    "n_regressors": "Regressors",
    "degrees_of_freedom": "Degrees of freedom",
    "mean_fd": "Mean FD (mm)",
    "max_fd": "Max FD (mm)",
    "mean_coverage": "Mean coverage",
    "n_missing_regions": "Missing regions",
}


def measures_panel(record: Record) -> Panel:
    quality, missing = record.facts["Quality"], record.facts.get("MissingRegions")
    notes = list(record.facts.get("Notes", []))
    if missing:
        notes.append(f"Missing regions: {', '.join(missing)}.")
    return table_panel("", pd.DataFrame([{title: quality[name] for name, title in _MEASURES.items()}]), " ".join(notes))


def overlay_panels(record: Record, root: Path) -> list[Panel]:
    (overlay,), (coverage,) = record.load(root), record.load(root, "coverage")
    background, regions = (np.hstack(list(layer)) for layer in overlay.values)
    low, high = np.percentile(background, [1, 99.5])
    picture = colormaps["gray"](0.85 * np.minimum((background - low) / ((high - low) or 1), 1))[..., :3]
    colours = colormaps["hsv"](regions * 0.618 % 1)[..., :3]
    picture = np.where(regions[..., None] > 0, 0.55 * picture + 0.45 * colours, picture)
    shares, heights = coverage["coverage"], overlay.metadata["SlicePositions"]
    worst = coverage.labels["region"][shares.argmin()]
    panel = Panel(
        "Atlas on the series",
        "Axial slices of the first volume, left on the left, with the regions inside the mask in colour. Coverage is "
        f"{shares.mean():.0%} on average and {shares.min():.0%} at the lowest ({worst}).",
    )
    height = min(10 * picture.shape[0] / picture.shape[1], 4)
    with drawing(panel, 10, height + 0.25) as figure:
        axes = box(figure, 0, 0.25, 10, height)
        axes.imshow(picture, origin="lower")
        axes.set_axis_off()
        for at, z in enumerate(heights):
            axes.text(
                (at + 0.5) / len(heights), -0.02, f"z = {z:.0f} mm", ha="center", va="top", transform=axes.transAxes
            )
    return [panel]


def signal_panels(record: Record, root: Path) -> list[Panel]:
    (denoised,), raw = record.load(root), record.load(root, "raw")
    about, motion = denoised.metadata, np.array(denoised.metadata["FramewiseDisplacement"] or [])
    regions, kept = regions_of(denoised, denoised.columns), np.isfinite(denoised.values).sum(axis=1) > 0
    seconds, threshold = about["RepetitionTime"], about["FramewiseDisplacementThreshold"]
    times, span = np.arange(len(kept)) * seconds, (-seconds / 2, (len(kept) - 0.5) * seconds)
    carpets = {"Before denoising": raw[0], "After denoising": denoised} if raw else {"As supplied": denoised}
    panel = Panel(
        "Signals", "Each region's z-score, from -2.5 (black) to 2.5 (white). Pink is dropped, censored or missing."
    )
    if not raw:
        panel.caption += " There is no before and after: only the mean was removed here."
    if not len(motion):
        panel.caption += " Motion is left out: there is no confounds table with motion estimates."
    highest = rounded_up(1.05 * max(motion.max(), threshold or 0.2)) if len(motion) else None
    with _signal_frame(len(regions), region_ticks(regions, 12), span, tuple(carpets), highest).filling(panel) as rows:
        for axes, signals in zip(rows, carpets.values(), strict=False):
            scores = _scores(signals, kept)[:, network_order(regions)[0]].T
            axes.imshow(
                scores, cmap=_CARPET, vmin=-2.5, vmax=2.5, aspect="auto", extent=(*span, len(scores) - 0.5, -0.5)
            )
        if len(motion):
            rows[-1].plot(times, motion, color=BLUE, linewidth=0.9)
            rows[-1].plot(times[~kept], motion[~kept], ".", color=RED, markersize=4)
            if threshold:
                rows[-1].axhline(threshold, color=RED, linewidth=0.6, linestyle="--")
    return [panel]


def _scores(signals: LabeledArray, kept: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return (signals.values - signals.values[kept].mean(axis=0)) / signals.values[kept].std(axis=0)


@lru_cache(maxsize=16)
def _signal_frame(
    n_regions: int, ticks: Ticks, span: tuple[float, float], titles: tuple[str, ...], highest: float | None
) -> Frame:
    """A carpet for each title; then, if its `highest` value is given, motion, which is drawn on top."""
    left, top = max(label_margin(ticks), 0.6), 0.45 + 1.75 * len(titles)
    with styled():
        figure = new_figure(10, top + (1 if highest else 0))
        rows = [box(figure, left, top - 1.75 * row, 9.85 - left, 1.5) for row in range(1, len(titles) + 1)]
        for axes, title in zip(rows, titles, strict=True):
            axes.set_yticks(*zip(*ticks, strict=True), fontsize=6.5)
            axes.set(xlim=span, ylim=(n_regions - 0.5, -0.5))
            axes.set_title(title, loc="left", y=1, pad=3)
            axes.tick_params(bottom=axes is rows[-1], labelbottom=axes is rows[-1])
        rows[-1].set_xlabel("Time (s)")
        if highest:
            rows.append(box(figure, left, top + 0.05, 9.85 - left, 0.7))
            rows[-1].set(xlim=span, ylim=(0, highest), xticks=[], ylabel="FD (mm)")
            rows[-1].set_title("Head motion; red volumes are dropped or censored", loc="left", y=1, pad=3)
        return Frame(figure, rows)


def run_matrix_panels(record: Record, root: Path) -> list[Panel]:
    (matrix,) = record.load(root)
    about = matrix.metadata
    remarks = [f"Shrinkage {about['Shrinkage']:.2f}."] if "Shrinkage" in about else []
    if "Alpha" in about:
        remarks.append(
            f"Alpha {about['Alpha']:.3g} keeps {about['Density']:.0%} of the edges; the duality gap is "
            f"{about['DualityGap']:.0e}."
        )
    caption = " ".join(remarks + about.get("Notes", []))
    panels = [matrix_panel(record.step, caption, matrix, about.get("RelationshipMeasure", "value"))]
    if not about.get("Converged", True):
        panels.insert(0, Panel(caption=f"{record.step}: the fit did not converge.", tone="failed"))
    for networks in record.load(root, "networks"):
        panels.append(table_panel("Networks", networks.to_frame().rename_axis("network").reset_index(), "In nats."))
    return panels
