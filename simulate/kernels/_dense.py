"""A stack of linear layers and ReLUs, forward and back, for one client after another.

A row of `layers` holds a layer's inputs and outputs, where its weight and bias start in a client's
parameters, and the number of units below it. A client's `values` are a row of samples for each unit, so the
samples fill the vector lanes and the weights are read as they lie. On the way back, signals replace them.
"""

import math

import numpy as np

from ._arrays import zeros
from ._jit import Array, inlined, parallel, prange
from ._products import multiply, transpose
from ._simd import STRIP

# Forward to the `ends`; forward, the slope of a loss on the softmax, and back; or back from slopes in `ends`.
FORWARD, BOTH, BACK = range(3)


@inlined
def _forward(layers: Array, model: Array, inputs: Array, batch: int, values: Array, spare: Array) -> None:
    zero, one, nothing = np.int64(0), np.int64(1), np.float32(0)
    for k in range(len(layers)):
        width, units, weight, bias = layers[k, 0], layers[k, 1], layers[k, 2], layers[k, 3]
        own, weights = layers[k, 4] * batch, (weight, width, one)
        if k:
            below = own - width * batch, batch
            multiply(model, weights, values, below, values, (own, batch), (units, width, batch), nothing)
        else:
            for first in range(0, batch, STRIP):
                count = min(STRIP, batch - first)
                transpose(inputs, (first * width, width), spare, (zero, count), (count, width))
                sides = units, width, count
                multiply(model, weights, spare, (zero, count), values, (first, batch), sides, nothing)
        floor = np.float32(-np.inf if k == len(layers) - 1 else 0)
        for unit in range(units):
            shift = model[bias + unit]
            for s in range(batch):
                at = np.uint64(own + unit * batch + s)
                value = values[at] + shift
                values[at] = floor if value < floor else value


@inlined
def _softmax_slopes(
    logits: Array, classes: int, batch: int, labels: Array, weights: Array, by_chance: bool
) -> None:
    for s in range(batch):
        top, total, true = logits[s], np.float32(0), labels[s] * batch + s
        for c in range(classes):
            top = max(top, logits[np.uint64(c * batch + s)])
        for c in range(classes):
            at = np.uint64(c * batch + s)
            logits[at] = math.exp(logits[at] - top)
            total += logits[at]
        chance = logits[true] / total
        factor = weights[labels[s]] * (chance if by_chance else np.float32(1))
        share = factor / total
        for c in range(classes):
            logits[np.uint64(c * batch + s)] *= share
        logits[true] = factor * (chance - np.float32(1))


@inlined
def _back(
    layers: Array,
    model: Array,
    inputs: Array,
    batch: int,
    values: Array,
    spare: Array,
    row: Array,
    keep: float,
    upstream: Array,
) -> None:
    zero, one, nothing = np.int64(0), np.int64(1), np.float32(0)
    for k in range(len(layers) - 1, -1, -1):
        width, units, weight, bias = layers[k, 0], layers[k, 1], layers[k, 2], layers[k, 3]
        own = layers[k, 4] * batch
        below, signals = own - width * batch, (own, batch, one)
        spare[0] = 1
        multiply(values, signals, spare, (zero, zero), row, (bias, one), (units, batch, one), keep)
        if k:
            transpose(values, (below, batch), spare, (zero, width), (width, batch))
        before = spare if k else inputs
        multiply(values, signals, before, (zero, width), row, (weight, width), (units, batch, width), keep)
        if k or len(upstream):
            out, sides = spare if k else upstream, (width, units, batch)
            multiply(model, (weight, one, width), values, (own, batch), out, (zero, batch), sides, nothing)
        for i in range(width * batch if k else 0):
            at, signal = np.uint64(below + i), spare[i]
            values[at] = signal if values[at] > 0 else nothing


@parallel
def passes(
    clients: int,
    stage: int,
    layers: Array,
    models: Array,
    inputs: Array,
    batch: int,
    saved: Array,
    ends: Array,
    labels: Array,
    weights: Array,
    by_chance: bool,
    rows: Array,
    keep: float,
    upstream: Array,
) -> None:
    """`models`, `saved` values, `rows` and `upstream` signals have a row for each client, or one for all.

    The others are flat. Clients take the `inputs` a batch at a time, and start again when they run out.
    """
    zero, width, classes, last = np.int64(0), layers[0, 0], layers[-1, 1], layers[-1, 4]
    memory = zeros((last + classes) * batch, inputs)
    spare, samples = zeros(max(width * STRIP, last * batch), inputs), len(inputs) // width
    for g in prange(clients):
        start = g * batch % samples
        count = min(batch, samples - start)
        model, own = models[g % len(models)], inputs[start * width :]
        values = saved[g] if saved.size else memory
        logits, end = values[last * count :], (g * batch * classes, classes)
        if stage == BACK:
            transpose(ends, end, logits, (zero, count), (count, classes))
        else:
            _forward(layers, model, own, count, values, spare)
        if stage == FORWARD:
            transpose(logits, (zero, count), ends, end, (classes, count))
            continue
        if stage == BOTH:
            _softmax_slopes(logits, classes, count, labels[start:], weights, by_chance)
        _back(layers, model, own, count, values, spare, rows[g], keep, upstream[g % len(upstream)])
