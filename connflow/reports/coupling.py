"""One run's wavelet coherence and change points."""

from pathlib import Path

import numpy as np

from connflow.errors import counted
from connflow.io.records import Record
from connflow.labeled import LabeledArray
from connflow.methods.dynamics.series import window_times
from connflow.reports.canvas import BLUE, GREY, RED, Panel, box, drawing, table_panel
from connflow.reports.matrices import matrix_panel

_MOST_SEGMENTS = 4


def coherence_panels(record: Record, root: Path) -> list[Panel]:
    (coherence,), (phase,), (windows,) = (record.load(root, name) for name in ("coherence", "phase", "windows"))
    about = windows.metadata
    band = f"from {about['Band'][0]:g} to {about['Band'][1]:g} Hz"
    course = Panel(
        f"{record.step}: over time",
        f"Coherence {band}: the median and the middle 80% of the edges. Grey times are too near an end or a gap for "
        f"some frequency; the matrices rest on {about['ShareValid']:.0%} of the times and frequencies.",
    )
    times = window_times(about)
    edges = np.flatnonzero(np.isfinite(windows.values).any(axis=0))
    low, median, high = np.quantile(windows.values[:, edges], [0.1, 0.5, 0.9], axis=1)
    with drawing(course, 10, 1.9) as figure:
        axes = box(figure, 0.6, 0.45, 9.25, 1.35)
        axes.fill_between(times, low, high, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(times, median, color=BLUE)
        axes.bar(times[np.isnan(median)], 1, about["WindowStep"], color="#e4e5e7", antialiased=False)
        axes.set(xlim=(0, about["RunDuration"]), ylim=(0, 1), xlabel="Time (s)", ylabel="coherence")
    return [
        matrix_panel(record.step, f"The mean {band}; chance is about 0.33.", coherence, "coherence", limit=1),
        matrix_panel(f"{record.step}: phase", "Red: the row leads the column.", phase, "radians", limit=np.pi),
        course,
    ]


def change_point_panels(record: Record, root: Path) -> list[Panel]:
    (measures,), (segments,), (matrices,) = (record.load(root, name) for name in ("measures", "segments", "matrices"))
    about, onsets = measures.metadata, segments["onset"]
    evidence = Panel(
        record.step,
        f"{counted(len(onsets) - 1, 'change')}, in red. The curve is the gain from splitting the whole run at each "
        f"time; its peak has p = {about['FirstSplitP']:.3g}, and must pass the dashed line. Further changes are "
        "sought on each side of it.",
    )
    with drawing(evidence, 10, 1.9) as figure:
        axes = box(figure, 0.6, 0.45, 9.25, 1.35)
        axes.plot(about["SplitTimes"], about["SplitGains"], ".-", color=BLUE, markersize=3)
        axes.axhline(about["GainThreshold"], color=GREY, linestyle="--", linewidth=0.8)
        for onset in onsets[1:]:
            axes.axvline(onset, color=RED)
        axes.set(xlim=(0, onsets[-1] + segments["duration"][-1]), xlabel="Time (s)", ylabel="gain")
    if len(onsets) == 1:
        return [evidence]
    table = segments.to_frame().rename_axis("segment").reset_index()
    panels = [evidence, table_panel("Segments", table, "In seconds; p is of the change at the onset.")]
    unit = matrices.metadata["RelationshipMeasure"]
    for number, values in enumerate(matrices.values[:_MOST_SEGMENTS], 1):
        matrix = LabeledArray(values, ("region", "region"), {"region": matrices.columns}, matrices.metadata)
        panels.append(matrix_panel(f"Segment {number} of {len(onsets)}", "", matrix, unit, limit=1))
    return panels
