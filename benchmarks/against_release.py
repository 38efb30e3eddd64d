"""Rounds and the demo in this checkout, beside the latest release. Each runs in a fresh process."""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from pathlib import Path

import pandas as pd
from measure import ms, print_table, require, verdict

RELEASE, CHECKOUT = "0afb2ad", Path(__file__).resolve().parents[1]
BEST = "deskew(history_filter)"
# Rule, attack, changes to the setting, and the largest share of the release's time that is wanted.
PAIRS = [
    (BEST, f"lookahead({BEST})", {}, 1 / 3),
    ("mean", "none", {"local_steps": 40, "learning_rate": 0.05}, 1 / 3),
    ("mean", "none", {}, 1),
    ("median", "alie", {"clients": 200, "byzantine": 20, "sampled": 40, "f": 7}, 1),
    *(
        (rule, f"{attack}({rule})", {}, 1)
        for rule in ("trmean", "multi_krum")
        for attack in ("she", "lookahead")
    ),
    *((BEST, f"{attack}({BEST})", {}, 1) for attack in ("she", "creep", "tilt")),
]
ROUNDS, TURNS = 30, 9

START = """
import json, sys, time
from pathlib import Path
import byzgame.simulate
assert Path(byzgame.simulate.__file__).is_relative_to(sys.argv[1]), "another copy of byzgame was imported"
"""
# It times one run for each line that it reads, so that the two versions can take turns.
ROUND_TIMER = """
import numpy as np, torch
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting
from byzgame.simulate.{package}.run import Training

torch.set_num_threads(1)
full = load_dataset("fashion-mnist")
pooled = lambda images: images.reshape(-1, 1, 7, 4, 7, 4).mean((3, 5)).astype(np.uint8)
train, test = pooled(full.train_inputs), pooled(full.test_inputs)
data = Dataset("7 × 7", train, full.train_labels, test, full.test_labels)
usual = dict(model="mlp(hidden=[24])", split="dirichlet(0.5)", clients=40, byzantine=4, f=4)
for rule, attack, change, rounds, seed in map(json.loads, sys.stdin):
    federation = Federation(data, Setting(**usual | change, rounds=rounds), seed)
    run, start = Training(federation, rule, attack, evaluate=False), time.process_time()
    while not run.finished:
        run.step()
    print((time.process_time() - start) / run.round, flush=True)
"""
STUDY = """
import byzgame.study
run = byzgame.study.run_study(json.loads(sys.argv[2]), out=sys.argv[3], workers=2, device="cpu")
assert run.failures.empty, run.failures
"""


class Version:
    """A folder that holds a version as `byzgame`. Python finds it there before the installed one."""

    def __init__(self, home, package):
        self._home, self._package = home, package
        self._demo = tomllib.loads((home / "byzgame/study/planning/demo.toml").read_text("utf-8"))

    def _start(self, script, *arguments, **options):
        command = [sys.executable, "-c", START + script, self._home, *arguments]
        environment = os.environ | {"PYTHONPATH": str(self._home)}
        return subprocess.Popen(command, cwd=self._home, env=environment, text=True, **options)

    def round_timer(self):
        script = ROUND_TIMER.replace("{package}", self._package)
        return self._start(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def demo(self, **change):
        """The seconds that the process took, and its training runs."""
        out, start = tempfile.mkdtemp(dir=self._home), time.perf_counter()
        require(not self._start(STUDY, json.dumps(self._demo | change), out).wait(), "the demo runs")
        return time.perf_counter() - start, pd.read_parquet(Path(out) / "trainings.parquet")


def versions(scratch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, stdout=subprocess.PIPE)
    require(archive.returncode == 0, f"this clone has the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(scratch / "release/byzgame")
    (scratch / "checkout").mkdir()
    (scratch / "checkout/byzgame").symlink_to(CHECKOUT)
    return Version(scratch / "release", "training"), Version(scratch / "checkout", "engine")


def round_time(timer, *run):
    print(json.dumps(run), file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def round_rows(release, checkout):
    """The quickest of several runs counts, since other work on the machine only ever slows one."""
    with release.round_timer() as theirs, checkout.round_timer() as ours:
        for rule, attack, change, share in PAIRS:
            times = [
                [round_time(timer, rule, attack, change, ROUNDS, seed) for timer in (theirs, ours)]
                for seed in range(TURNS)
            ]
            before, now = map(min, zip(*times, strict=True))
            work = f"a round of `{rule}` under `{attack.partition('(')[0]}` {change or ''}"
            yield row(work.strip(), ms(before), ms(now), now / before, share)


def demo_rows(release, checkout):
    for each in (release, checkout):
        # A short run compiles the kernels first.
        each.demo(seeds=1, training={"rounds": 4}, payoff={"rounds": 1}, feedback={"fresh_seeds": 1})
    before, theirs = release.demo()
    # The release stopped at three fresh seeds, whether or not they settled its verdict.
    for work, change in {"the demo": {}, "the demo, held to 3 fresh seeds": {"fresh_seeds": 3}}.items():
        now, ours = checkout.demo(feedback={"attacks": "all"} | change)
        kinds = [set(each["attack"].str.partition("(")[0]) for each in (theirs, ours)]
        require(
            kinds[0] <= kinds[1] and set(theirs["seed"]) <= set(ours["seed"]), "no fewer attacks or seeds"
        )
        times = f"{before:.1f} s for {len(theirs)} runs", f"{now:.1f} s for {len(ours)} runs"
        yield row(work, *times, now / before, 1 / 2)


def row(work, before, now, ratio, share):
    found = {"work": work, RELEASE: before, "byzgame": now, "share of the time": f"{ratio:.2f}"}
    return found | {"target": verdict(f"at most {share:.2f}", ratio <= share)}


def rows(demo=True):
    with tempfile.TemporaryDirectory() as scratch:
        both = versions(Path(scratch))
        return [*round_rows(*both), *(demo_rows(*both) if demo else ())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-demo", action="store_true")
    print_table("Against the latest release", rows(not parser.parse_args().no_demo))
