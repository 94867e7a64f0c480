"""The loops of k-means. A row is compared as (row - offset) * scale, except under the L1 distance."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel

_COLUMNS_PER_TILE = 256
_NEWTON_STEPS = 3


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
def gather(rows: Array, members: Array, columns: Array, tiles: Array, start: int) -> None:
    """Copy members x columns to tiles x members x lanes, from the member `start`."""
    lanes = np.uint64(tiles.shape[2])
    for tile in range(np.uint64(len(tiles))):
        own = columns[tile * lanes : (tile + np.uint64(1)) * lanes]
        first, unbroken = np.uint64(own[0]), True
        for at in range(len(own)):
            unbroken &= own[at] == own[0] + at
        for member in range(np.uint64(len(members))):
            row, place = np.uint64(members[member]), np.uint64(start) + member
            if unbroken:
                for lane in range(lanes):
                    tiles[tile, place, lane] = rows[row, first + lane]
            else:
                for lane in range(lanes):
                    tiles[tile, place, lane] = rows[row, np.uint64(own[lane])]


@kernel
def pick_middles(tile: Array, wanted: int, bands: Array, counts: Array, below: Array) -> None:
    """For each column of members x lanes, try to copy the `wanted` middle values, unsorted, without sorting the rest.

    Newton's method on the count finds the median, with the density of a Gaussian as its slope. `counts` can come out
    larger than the bands, and the median may be missed.
    """
    size, lanes = np.uint64(len(tile)), np.uint64(tile.shape[1])
    centres, gaps = np.zeros(tile.shape[1], tile.dtype), np.zeros(tile.shape[1], tile.dtype)
    for member in range(size):
        for lane in range(lanes):
            centres[lane] += tile[member, lane]
    for lane in range(lanes):
        centres[lane] /= len(tile)
    for member in range(size):
        for lane in range(lanes):
            gaps[lane] += abs(tile[member, lane] - centres[lane])
    for lane in range(lanes):
        gaps[lane] *= np.pi / len(tile) ** 2  # from one value to the next
    for step in range(_NEWTON_STEPS + 1):
        for lane in range(lanes):
            below[lane] = 0
        for member in range(size):
            for lane in range(lanes):
                below[lane] += tile[member, lane] < centres[lane]
        for lane in range(lanes if step < _NEWTON_STEPS else 0):
            centres[lane] += gaps[lane] * (len(tile) / 2 - below[lane] - wanted / 2 * (step == _NEWTON_STEPS - 1))
    found = np.empty(len(tile) + 1, tile.dtype)
    for lane in range(lanes):
        low, high, count = centres[lane], tile.dtype.type(centres[lane] + gaps[lane] * wanted), np.uint64(0)
        for member in range(size):
            found[count] = value = tile[member, lane]
            count += np.uint64((value >= low) & (value <= high))
        counts[lane] = count
        for place in range(min(count, np.uint64(bands.shape[1]))):
            bands[lane, place] = found[place]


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
