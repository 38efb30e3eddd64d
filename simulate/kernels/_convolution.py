"""Numba kernels for a convolution followed by 2 × 2 max pooling and ReLU, one client at a time.

An image batch is channels × height × width × samples, so that a client's samples fill the vector lanes
however few channels there are. Filters are groups × taps × FILTERS.
"""

import numpy as np

from ._arrays import Array, zeros
from ._jit import as_written, inlined, serial
from ._simd import FILTERS, STRIP, TILE_COLUMNS, TILE_ROWS, filter_strip, tile_products
from ._threads import parallel_heavy
from ._turns import turns

# In place of the corner that won a pooling window, where ReLU then gave 0.
_SILENT = 4


@as_written
def _starts(channels: int, height: int, width: int, samples: int, size: int) -> Array:
    """Where each tap of a size × size filter reads, from its first corner; then zeros, for the last tile."""
    starts = zeros(channels * size * size + TILE_ROWS, np.int64)
    for tap in range(channels * size * size):
        channel, y, x = tap // (size * size), tap // size % size, tap % size
        starts[tap] = ((channel * height + y) * width + x) * samples
    return starts


@inlined
def _filter_row(image: Array, taps: Array, y: int, filters: Array, out: Array) -> None:
    """Row y of every output channel, as the rows of `out`."""
    run, start = out.shape[1], y * image.shape[2] * image.shape[3]
    for group in range(len(filters)):
        weights = filters[group]
        for j in range(0, run, STRIP):
            filter_strip(image, taps, start + j, weights, FILTERS, 1, out, group * FILTERS * run + j, run)


@parallel_heavy
def forward(
    team: Array, images: Array, filters: Array, biases: Array, size: int, out: Array, corners: Array
) -> None:
    for g in turns(team, len(images)):
        image, own, bias = images[g], filters[g % len(filters)], biases[g % len(filters)]
        channels, height, width, samples = image.shape
        taps = _starts(channels, height, width, samples, size)[:-TILE_ROWS]
        rows = np.empty((2, len(own) * FILTERS, 2 * out.shape[3] * samples), image.dtype)
        for y in range(out.shape[2]):
            _filter_row(image, taps, 2 * y, own, rows[0])
            _filter_row(image, taps, 2 * y + 1, own, rows[1])
            windows = rows.reshape(2, rows.shape[1], out.shape[3], 2, samples)
            for o in range(len(bias)):
                shift, zero = bias[o], np.float32(0)
                for x in range(out.shape[3]):
                    for s in range(samples):
                        a, b = windows[0, o, x, 0, s], windows[0, o, x, 1, s]
                        c, d = windows[1, o, x, 0, s], windows[1, o, x, 1, s]
                        top, bottom = (b if b > a else a), (d if d > c else c)
                        value = (bottom if bottom > top else top) + shift
                        corner = np.int32(2 + (d > c)) if bottom > top else np.int32(b > a)
                        out[g, o, y, x, s] = zero if value <= zero else value
                        corners[g, o, y, x, s] = np.int32(_SILENT) if value <= zero else corner


@serial
def _unpool(signal: Array, corners: Array, margin: int, spread: Array, totals: Array) -> None:
    channels, height, width, samples = signal.shape
    for o in range(channels):
        for y in range(2 * height):
            row = spread[o, y + margin, margin:]
            for x in range(2 * width):
                corner, total = np.int32(y % 2 * 2 + x % 2), np.float32(0)
                for s in range(samples):
                    won = np.float32(corners[o, y // 2, x // 2, s] == corner)
                    row[x, s] = signal[o, y // 2, x // 2, s] * won
                    total += signal[o, y // 2, x // 2, s] * won
                totals[o] += total


@serial
def _filter_gradient(image: Array, spread: Array, margin: int, size: int, out: Array) -> None:
    channels, height, width, samples = image.shape
    taps = _starts(channels, height, width, samples, size)
    planes = _starts(len(spread), spread.shape[1], spread.shape[2], samples, 1)
    run = (width - size + 1) * samples
    for y in range(height - size + 1):
        left, right = image[0, y], spread[0, y + margin, margin]
        for tap in range(0, len(taps) - TILE_ROWS, TILE_ROWS):
            for o in range(0, len(spread), TILE_COLUMNS):
                products = tile_products(left, taps, tap, right, planes, o, run)
                for cell in range(TILE_ROWS * TILE_COLUMNS):
                    out[o + cell % TILE_COLUMNS, tap + cell // TILE_COLUMNS] += products[cell]


@parallel_heavy
def backward(
    team: Array,
    images: Array,
    signals: Array,
    corners: Array,
    mirrored: Array,
    size: int,
    margin: int,
    out: Array,
    upstream: Array,
) -> None:
    """Fill `out` with each client's filter gradients, the bias last, and any `upstream` with its input's."""
    for g in turns(team, len(images)):
        image, signal, own = images[g], signals[g], mirrored[g % len(mirrored)]
        samples, border = image.shape[3], 2 * margin - size + 1
        height, width = image.shape[1] + border, image.shape[2] + border
        spread = np.zeros((len(signal), height, width, samples), image.dtype)
        _unpool(signal, corners[g], margin, spread, out[g, :, -1])
        _filter_gradient(image, spread, margin, size, out[g])
        taps = _starts(len(spread), height, width, samples, size)[:-TILE_ROWS]
        for y in range(upstream.shape[1]):
            _filter_row(spread, taps, y, own, upstream[g, y])
