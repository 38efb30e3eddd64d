"""The Gram matrix of centred rows. Products are taken in the rows' precision, and added up in float64."""

import math

import numpy as np

from ._arrays import Array, aligned_zeros, row, row_of
from ._jit import PARTS, as_written
from ._lanes import LANES, load, store
from ._simd import GRAM_COLUMNS, TILE_ROWS, add_gram_tile, prefetch
from ._threads import parallel
from ._turns import turns

_BLOCK = 512
_QUARTER = _BLOCK // 4
# So many rows of a block stay in the second cache while all the others pass by.
_PANEL = 24 * GRAM_COLUMNS
# The partial sums of all parts hold at most this many numbers, or else there is one part.
_PARTIAL_SUMS = 1 << 19
# A part has about this many columns at least, to be worth its own sums.
_PART_COLUMNS = 4 * _BLOCK


def gram(rows: Array, extra: Array, centre: Array, points: int, lengths: Array) -> Array:
    """The work is cut by columns while the partial sums are small, and then by rows. Threads play no part."""
    count = len(lengths)
    height = count + -count % TILE_ROWS
    parts = max(1, min(PARTS, len(centre) // _PART_COLUMNS, _PARTIAL_SUMS // height**2))
    bands = max(1, min(PARTS // parts, count // 64))
    scales, sums, out = (
        np.empty(count),
        np.zeros((parts * height, height + TILE_ROWS)),
        np.empty((count, count)),
    )
    _choose_scales(lengths, points, scales)
    _products(rows, extra, centre, points, scales, parts, bands, sums)
    _add_parts(sums, parts, scales, out)
    return out


@as_written
def _choose_scales(lengths: Array, points: int, scales: Array) -> None:
    """Exact powers of two bring every row near 2**60, so that no float32 square overflows or vanishes."""
    for i in range(len(lengths)):
        length = lengths[-1] if i < points and lengths[-1] > lengths[i] else lengths[i]
        power = 60 - math.frexp(math.sqrt(length))[1]
        scales[i] = math.ldexp(1.0, -120 if power < -120 else 120 if power > 120 else power)


@parallel
def _products(
    team: Array,
    rows: Array,
    extra: Array,
    centre: Array,
    points: int,
    scales: Array,
    parts: int,
    bands: int,
    sums: Array,
) -> None:
    """Lower triangles, one below the other, for the scaled vectors. The centre comes last."""
    count, d, height = len(scales), len(centre), len(sums) // parts
    # Rows a power of two apart would compete for the same places in the cache.
    block, blocks = aligned_zeros(height + TILE_ROWS, _BLOCK + 16, rows), -(-d // _BLOCK)
    pace = 8 * TILE_ROWS * GRAM_COLUMNS * bands // count + 1
    for task in turns(team, parts * bands):
        part, band = task // bands, task % bands
        for step in range(blocks * part // parts, blocks * (part + 1) // parts):
            start = step * _BLOCK
            width = _BLOCK if start + _BLOCK < d else d - start + (start - d) % LANES
            for i in range(count):
                source = row_of(rows, extra, i) if i < count - 1 else centre
                scale, shift = rows.dtype.type(scales[i]), rows.dtype.type(scales[i] if i < points else 0.0)
                for j in range(0, width, LANES):
                    store(row(block, i), j, load(source, start + j) * scale - load(centre, start + j) * shift)
            fetched = 0
            for panel in range(0, count, _PANEL):
                for i in range(band * TILE_ROWS, count, bands * TILE_ROWS):
                    stop = i + TILE_ROWS if i + TILE_ROWS < panel + _PANEL else panel + _PANEL
                    for k in range(panel, stop, GRAM_COLUMNS):
                        # The next block arrives from memory, a quarter of a row at a time.
                        for _ in range(pace if fetched < 4 * count else 0):
                            ahead = start + _BLOCK + fetched % 4 * _QUARTER
                            prefetch(row_of(rows, extra, fetched // 4), ahead, _QUARTER)
                            fetched += 1
                        add_gram_tile(block, i, k, width, sums, part * height)


@as_written
def _add_parts(sums: Array, parts: int, scales: Array, out: Array) -> None:
    count, height = len(scales), len(sums) // parts
    # Strips of columns keep the mirrored writes in the cache.
    for left in range(0, count, 32):
        for i in range(left, count):
            for k in range(left, i + 1 if i < left + 32 else left + 32):
                total = 0.0
                for part in range(parts):
                    total += sums[part * height + i, k]
                out[i, k] = out[k, i] = total / (scales[i] * scales[k])
