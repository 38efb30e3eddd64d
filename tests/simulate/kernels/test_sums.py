"""The kernels that sum over coordinates or rows, against NumPy in float64."""

import tracemalloc

import numpy as np
import pytest
import torch

from byzgame.simulate.kernels import Table, cpu

SHAPES = [(1, 1), (2, 31), (3, 32), (5, 33), (6, 513), (13, 4200), (40, 40_001), (130, 700), (203, 4500)]
pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def updates(n, d, dtype):
    return 1 + torch.randn(n, d, dtype=dtype, generator=torch.Generator().manual_seed(n))


def assert_close(found, expected, dtype):
    tolerance = 2e-6 if dtype == torch.float32 else 1e-12
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_lengths_products_combinations_and_moments(n, d, dtype):
    stack = updates(n + 2, d, dtype)
    rows, extra, exact = stack[:n], stack[n:], stack.double().numpy()
    places = torch.stack([torch.arange(n), torch.arange(n + 1, 1, -1)])
    table, picked, targets = Table(rows, extra, places), exact[places.numpy()], exact[n:, None]
    assert_close(cpu.squared_lengths(stack), (exact**2).sum(1), torch.float64)
    assert_close(cpu.inner_products(table, extra), (picked * targets).sum(2), torch.float64)
    assert_close(cpu.squared_distances(table, extra[:1]), ((picked - exact[n]) ** 2).sum(2), torch.float64)
    weights = updates(3, n + 2, torch.float64).relu()
    assert_close(cpu.combine(rows, extra, weights), weights.numpy() @ exact, dtype)
    mean, std = torch.empty_like(extra)
    assert_close(cpu.moments(stack, mean, std), exact.var(0).sum(), torch.float64)
    assert_close(mean, exact.mean(0), dtype)
    assert_close(std, exact.std(0, ddof=1), dtype)


@pytest.mark.parametrize(("n", "d"), [*SHAPES, (800, 600)])
def test_the_gram_matrix_with_a_huge_row_a_tiny_one_and_a_copy(n, d, dtype):
    stack = updates(n + 4, d, dtype)
    stack[0] *= 1e30
    stack[n], stack[n + 2] = stack[n - 1], stack[n + 2] * 1e-30
    exact = stack.double().numpy().copy()
    exact[: n + 1] -= exact[-1]
    found = cpu.gram(stack[:n], stack[n:-1], stack[-1], n + 1, cpu.squared_lengths(stack)).numpy()
    sizes = np.outer(*[np.linalg.norm(exact, axis=1)] * 2)
    assert_close(found / sizes, exact @ exact.T / sizes, dtype)
    assert (found == found.T).all()
    assert (found[n] == found[n - 1]).all()


def test_the_gram_matrix_of_many_rows_takes_a_few_times_its_own_memory(dtype):
    rows = updates(801, 5000, dtype)
    arguments = (rows[:-1], rows[:0], rows[-1], 800, cpu.squared_lengths(rows))
    size = cpu.gram(*arguments).nbytes
    tracemalloc.start()
    cpu.gram(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * size


def test_a_row_of_no_weight_may_hold_anything(dtype):
    rows = torch.tensor([[1.0], [torch.nan], [torch.inf]], dtype=dtype)
    assert cpu.combine(rows, rows[:0], torch.tensor([[2.0, 0, 0]], dtype=torch.float64)) == 2
    assert cpu.squared_lengths(rows).isfinite().tolist() == [True, False, False]
