"""The loops of k-means. A row is compared as (row - offset) * scale, except under the L1 distance."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel

_ROWS_PER_TILE, _COLUMNS_PER_TILE = 16, 256


@kernel
def moments(rows: Array, means: Array, spreads: Array) -> None:
    """Of each row."""
    for row in range(len(rows)):
        total = squares = 0.0
        for column in range(np.uint64(rows.shape[1])):
            total += rows[row, column]
        means[row] = mean = total / rows.shape[1]
        for column in range(np.uint64(rows.shape[1])):
            squares += (rows[row, column] - mean) ** 2
        spreads[row] = np.sqrt(squares / rows.shape[1])


@kernel
def _distance(rows: Array, row: int, centres: Array, centre: int, l1: bool, scaling: Array) -> float:
    total = rows.dtype.type(0)
    if l1:
        for column in range(np.uint64(rows.shape[1])):
            total += abs(rows[row, column] - centres[centre, column])
        return np.float64(total)
    offset, scale = scaling[row, 0], scaling[row, 1]
    for column in range(np.uint64(rows.shape[1])):
        difference = (rows[row, column] - offset) * scale - centres[centre, column]
        total += difference * difference
    return np.sqrt(np.float64(total))


@kernel
def measure(rows: Array, centres: Array, l1: bool, scaling: Array, out: Array) -> None:
    for row in range(len(rows)):
        for centre in range(len(centres)):
            out[row, centre] = _distance(rows, row, centres, centre, l1, scaling)


@kernel
def reassign(
    rows: Array, centres: Array, l1: bool, scaling: Array, drift: Array, labels: Array, upper: Array, lower: Array
) -> None:
    """Elkan's step, which holds for any metric: the bounds move with the centres, and spare most distances."""
    for row in range(len(rows)):
        own = first = labels[row]
        nearest, exact = upper[row] + drift[own], False
        for centre in range(len(centres)):
            lower[row, centre] -= drift[centre]
        for centre in range(len(centres)):
            if centre == first or lower[row, centre] >= nearest:
                continue
            if not exact:
                nearest = lower[row, own] = _distance(rows, row, centres, own, l1, scaling)
                exact = True
                if lower[row, centre] >= nearest:
                    continue
            lower[row, centre] = _distance(rows, row, centres, centre, l1, scaling)
            if lower[row, centre] < nearest:
                own, nearest = centre, lower[row, centre]
        labels[row], upper[row] = own, nearest


@kernel
def move_sums(rows: Array, scaling: Array, moved: Array, before: Array, after: Array, sums: Array) -> None:
    """A label of -1 in `before` is no cluster."""
    for row in moved:
        for cluster, sign in ((before[row], -1.0), (after[row], 1.0)):
            if cluster >= 0:
                offset, scale = scaling[row, 0], sign * scaling[row, 1]
                for column in range(np.uint64(rows.shape[1])):
                    sums[cluster, column] += (rows[row, column] - offset) * scale


@kernel
def gather(rows: Array, members: Array, columns: Array, out: Array, start: int) -> None:
    """Copy members x columns to `out`, transposed, from its column `start`."""
    for top in range(0, len(members), _ROWS_PER_TILE):
        tile = members[top : top + _ROWS_PER_TILE]
        for place in range(np.uint64(len(columns))):
            column, at = np.uint64(columns[place]), np.uint64(start + top)
            for member in range(np.uint64(len(tile))):
                out[place, at + member] = rows[np.uint64(tile[member]), column]


@kernel
def move_bands(
    rows: Array, moved: Array, labels: Array, joining: bool, bands: Array, ends: Array, counts: Array, below: Array
) -> None:
    """Add rows to their clusters, or take them out. For each cluster and column, `bands` holds the `counts` sorted
    values around the median, between the two `ends`, and `below` says how many members precede them."""
    inside, change = np.empty(_COLUMNS_PER_TILE + 1, np.uint64), np.int32(1 if joining else -1)
    for left in range(0, rows.shape[1], _COLUMNS_PER_TILE):
        first, last = np.uint64(left), np.uint64(min(left + _COLUMNS_PER_TILE, rows.shape[1]))
        for row in moved:
            values, cluster, found = rows[row], np.uint64(labels[row]), np.uint64(0)
            lows, highs, preceding = ends[0, cluster], ends[1, cluster], below[cluster]
            for column in range(first, last):
                preceding[column] += change if values[column] < lows[column] else np.int32(0)
            for column in range(first, last):
                inside[found] = column
                found += np.uint64((values[column] >= lows[column]) & (values[column] <= highs[column]))
            for at in range(found):
                column = inside[at]
                value, count, place = values[column], np.int64(counts[cluster, column]), np.int32(0)
                if count == 0:  # spent; it will be filled afresh
                    continue
                for held in range(np.uint64(count)):
                    place = np.int32(place + (bands[cluster, column, held] < value))
                band = bands[cluster, column]
                if joining:
                    count += count < len(band)  # a full band lets its largest value go
                    for held in range(count - 1 - place):
                        band[np.uint64(count - 1 - held)] = band[np.uint64(count - 2 - held)]
                    band[place] = value
                else:
                    count -= 1
                    for held in range(np.uint64(place), np.uint64(count)):
                        band[held] = band[held + np.uint64(1)]
                counts[cluster, column], lows[column], highs[column] = count, band[0], band[max(count - 1, 0)]


@kernel
def read_medians(bands: Array, counts: Array, below: Array, size: int, medians: Array, lost: Array) -> None:
    """Of one cluster. `lost` marks the columns whose median has left the band."""
    for column in range(len(bands)):
        first, second = (size - 1) // 2 - below[column], size // 2 - below[column]
        lost[column] = first < 0 or second >= counts[column]
        if not lost[column]:
            medians[column] = (bands[column, first] + bands[column, second]) / 2
