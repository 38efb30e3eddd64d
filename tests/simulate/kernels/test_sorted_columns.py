import numpy as np
import pytest
import torch

from byzgame.simulate.kernels import Table, cpu

SIZES = [*range(1, 27), 31, 32, 33, 40, 47, 64, 65, 100, 129, 301]


def rounds(n, d, dtype, decimals=6):
    """Two rounds that pick their updates from shared rows, and the updates themselves."""
    random = np.random.default_rng(n)
    stack = random.normal(size=(n + 2, d)).round(decimals).astype(dtype)
    places = np.stack([random.permutation(n + 2)[:n] for _ in range(2)])
    return Table(*map(torch.from_numpy, (stack[:n], stack[n:], places))), stack[places].astype(float)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 128, 301])
def test_every_rank_and_some_windows_match_numpy(d, dtype):
    for n in SIZES:
        table, updates = rounds(n, d, dtype)
        ranks = np.sort(updates, 1)
        for rank in range(n):
            np.testing.assert_array_equal(cpu.window_mean(table, rank, rank + 1), ranks[:, rank])
        for low, high in [(0, n), (n // 3, n - n // 3), (0, n // 2 + 1), (n // 2, n)]:
            found = cpu.window_mean(table, low, high)
            np.testing.assert_allclose(found, ranks[:, low:high].mean(1), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decimals", [0, 6])
def test_the_values_nearest_the_median_win_and_the_lowest_index_breaks_a_tie(decimals, dtype):
    for n in SIZES:
        table, updates = rounds(n, 150, dtype, decimals)
        order = abs(updates - np.median(updates, 1, keepdims=True)).argsort(1, kind="stable")
        nearest = np.take_along_axis(updates, order, 1)
        for count in {min(2, n), n // 2 + 1, n - n // 5, n}:
            found = cpu.near_median_mean(table, count)
            np.testing.assert_allclose(found, nearest[:, :count].mean(1), atol=1e-6)


def test_copies_merge_into_the_bounds_as_if_they_were_sorted_in():
    for n in SIZES:
        rows, forged, _ = rounds(n, 150, np.float32)[0]
        h = n // 4 + 1
        ranks = np.sort([np.vstack([rows, *[copy] * h]) for copy in forged], 1).astype(float)
        for low, high in [(0, n + h), (h // 2, n), ((n + h - 1) // 2, (n + h) // 2 + 1), (n, n + h), (0, 1)]:
            found = cpu.merged_window_mean(cpu.window_bounds(rows, h, low, high), forged, high - low)
            np.testing.assert_allclose(found, ranks[:, low:high].mean(1), atol=1e-6)


def test_infinite_values_sort_to_the_ends():
    rows = torch.tensor([[torch.inf], [2.0], [-torch.inf], [1.0], [torch.inf]])
    table = Table(rows, rows[:0], torch.arange(5)[None])
    found = [cpu.window_mean(table, rank, rank + 1).item() for rank in range(5)]
    assert found == [-np.inf, 1, 2, np.inf, np.inf]
