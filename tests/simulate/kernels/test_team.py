"""How a kernel's loop is shared between threads."""

import ast
import os
import subprocess
import sys
from pathlib import Path

from byzgame.simulate import kernels

SCRIPT = """
import numpy as np, pytest, torch
from byzgame.simulate.kernels import Table, cpu
from byzgame.simulate.kernels._jit import parallel, prange

@parallel
def visit(visits, failing):
    for i in prange(len(visits)):
        if i == failing:
            raise KeyError("on purpose")
        visits[i] += 1

def results(n, d):
    rows = torch.from_numpy(np.random.default_rng(0).normal(size=(n, d)).astype(np.float32))
    table, mean = Table(rows, rows[:0], torch.arange(n)[None]), rows[0].clone()
    spread, lengths = cpu.moments(rows, mean, mean.clone()), cpu.squared_lengths(rows)
    gram = cpu.gram(rows[:-1], rows[:0], rows[-1], n - 1, lengths)
    sums = [cpu.combine(rows, rows[:0], gram[:3]), cpu.squared_distances(table, mean[None])]
    ranked = [cpu.window_bounds(rows, 2, 2, n), cpu.near_median_mean(table, n - 2)]
    return [each.numpy().tobytes() for each in (spread, mean, lengths, gram, *sums, *ranked)]

found = []
for threads in (1, 2, 3):
    torch.set_num_threads(threads)
    cpu.follow_torch_threads()
    for count in [*range(30), 1001]:
        visit(visits := np.zeros(count), -1)
        assert (visits == 1).all()
    with pytest.raises(KeyError, match="on purpose"):
        visit(np.zeros(100), 70)
    found.append([results(11, 20_001), results(300, 1100)])
assert found[0] == found[1] == found[2]
"""


def test_any_number_of_threads_takes_each_turn_once_and_gives_the_same_bits():
    environment = os.environ | {"OMP_NUM_THREADS": "3", "NUMBA_NUM_THREADS": "3"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_parallel_kernel_only_names_values_before_its_one_shared_loop():
    """Every thread runs those lines, and would run any that came after the loop."""
    files = Path(kernels.__file__).parent.rglob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        parallel = "parallel" in map(ast.unparse, function.decorator_list)
        assert ast.unparse(function.body).count(" in prange(") == parallel, function.name
        if parallel:
            *before, loop = function.body[bool(ast.get_docstring(function)) :]
            assert ast.unparse(loop.iter).startswith("prange("), function.name
            for line in before:
                if ast.unparse(line) == "keep_small()":
                    continue
                assert isinstance(line, ast.Assign), function.name
                assert "[" not in ast.unparse(line.targets), function.name
