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
from byzgame.simulate.kernels._threads import parallel
from byzgame.simulate.kernels._turns import add, turns

@parallel
def visit(team, visits, failing, large):
    for i in turns(team, len(visits)):
        if i == failing:
            raise KeyError("on purpose")
        visits[i] += 1

@parallel
def meet(team, signs, met, large):
    for i in turns(team, len(signs)):
        signs[i] = 1
        for _ in range(1 << 30):
            met[i] = add(signs, 1 - i, 0)
            if met[i]:
                break

def results(n, d):
    rows = torch.from_numpy(np.random.default_rng(0).normal(size=(n, d)).astype(np.float32))
    table, mean = Table(rows, rows[:0], torch.arange(n)[None]), rows[0].clone()
    spread, lengths = cpu.moments(rows, mean, mean.clone()), cpu.squared_lengths(rows)
    gram = cpu.gram(rows[:-1], rows[:0], rows[-1], n - 1, lengths)
    sums = [cpu.combine(rows, rows[:0], gram[:3]), cpu.squared_distances(table, mean[None])]
    ranked = [cpu.window_bounds(rows, 2, 2, n), cpu.near_median_mean(table, n - 2)]
    return [each.numpy().tobytes() for each in (spread, mean, lengths, gram, *sums, *ranked)]

found, large = [], np.empty(1 << 20)
for threads in (1, 2, 3):
    torch.set_num_threads(threads)
    cpu.follow_torch_threads()
    for count in [*range(30), 1001]:
        visit(visits := np.zeros(count), -1, large)
        assert (visits == 1).all()
    with pytest.raises(KeyError, match="on purpose"):
        visit(np.zeros(100), 70, large)
    if threads > 1:
        # Each of two turns waits for the other, which only a second thread can take.
        meet(np.zeros(2, np.int64), met := np.zeros(2, np.int64), large)
        assert met.all()
    found.append([results(11, 40_001), results(300, 1400)])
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
        parallel = any(ast.unparse(each).startswith("parallel") for each in function.decorator_list)
        assert ast.unparse(function.body).count(" in turns(") == parallel, function.name
        if parallel:
            *before, loop = function.body[bool(ast.get_docstring(function)) :]
            assert ast.unparse(loop.iter).startswith("turns(team, "), function.name
            for line in before:
                if ast.unparse(line) == "keep_small()":
                    continue
                assert isinstance(line, ast.Assign), function.name
                assert "[" not in ast.unparse(line.targets), function.name
