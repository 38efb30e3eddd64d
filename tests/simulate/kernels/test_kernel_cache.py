import os
import subprocess
import sys

PRINT_SUMS = """
import numpy as np, torch
from byzgame.simulate.kernels import branching, cpu

for rows in torch.from_numpy(np.random.default_rng(0).normal(size=(20, 16, 1210)).astype(np.float32)):
    print(cpu.moments(rows, rows[0].clone(), rows[0].clone()).item())
    gram = cpu.gram(rows[:-1], rows[:0], rows[-1], 15, cpu.squared_lengths(rows))[None]
    print(branching.geometric_median(gram, torch.tensor([0]), torch.ones(1).double(), 9, None).tolist())
"""


def test_a_cached_kernel_gives_the_bits_of_a_freshly_compiled_one(tmp_path):
    command, env = [sys.executable, "-c", PRINT_SUMS], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh = subprocess.check_output(command, env=env)
    assert list(tmp_path.rglob("*moments*.nbc"))
    assert subprocess.check_output(command, env=env) == fresh


def test_compiling_is_announced_once_by_processes_that_start_together_and_never_after(tmp_path):
    script = "from byzgame.simulate import aggregate; aggregate('mean', [[1.0], [2.0]])"
    command, env = [sys.executable, "-c", script], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    both = [subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert "".join(process.communicate()[1] for process in both).count("compiling its kernels") == 1
    next(tmp_path.rglob("*.notice")).unlink()
    assert subprocess.run(command, env=env, capture_output=True, check=True).stderr == b""
