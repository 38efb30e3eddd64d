"""What the first run after installation waits for: a fresh process with no compiled kernels, and the next."""

import os
import subprocess
import sys
import tempfile

from measure import print_table

START = """
import time, warnings, torch
from byzgame.simulate import aggregate, estimate_payoff
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.setting import Setting

warnings.simplefilter("ignore")
rows = torch.randn(20, 3000, generator=torch.Generator().manual_seed(0))
rules = ["mean", "median", "trmean", "multi_krum", "bulyan", "rfa"]
trial = Federation(load_dataset("digits"), Setting(model="mlp", clients=20, byzantine=2, f=2), 0)
"""
# Each includes those before it, whose kernels it shares.
STEPS = {
    "one call of median": "aggregate('median', rows, f=2)",
    "and a payoff matrix of six rules": "estimate_payoff([rows], rules=rules, h=2, f=2)",
    "and a training round of mlp": "Training(trial, 'trmean', 'she(trmean)', evaluate=False).step()",
}


def seconds_after_each_step(cache):
    steps = "".join(f"{step}\nprint(time.perf_counter() - start)\n" for step in STEPS.values())
    command = [sys.executable, "-c", f"{START}start = time.perf_counter()\n{steps}"]
    output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, text=True)
    return [f"{float(line):.1f} s" for line in output.split()]


def rows():
    with tempfile.TemporaryDirectory() as cache:
        first, later = seconds_after_each_step(cache), seconds_after_each_step(cache)
    times = zip(STEPS, first, later, strict=True)
    return [{"work": work, "first run": cold, "later runs": warm} for work, cold, warm in times]


if __name__ == "__main__":
    print_table("The first run", rows())
