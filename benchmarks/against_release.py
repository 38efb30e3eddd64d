"""Whole studies in this checkout beside the first release, each in a fresh process with two workers."""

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
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from measure import print_table, require

RELEASE, CHECKOUT = "f26ab1f", Path(__file__).resolve().parents[1]
GRID_TARGET, DEMO_TARGET = 3, 2
WARM_ROUNDS = 4

RUN = """
import json, sys
from pathlib import Path
import byzgame.study

home, study, options = sys.argv[1], *map(json.loads, sys.argv[2:])
assert Path(byzgame.study.__file__).is_relative_to(home), "another copy of byzgame was imported"
{prelude}
run = byzgame.study.run_study(study, workers=2, device="cpu", **options)
assert run.failures.empty, run.failures
"""
# A list of attacks keeps the planning attacks out. But it would also skip α under attack, which the release
# measures, so the search is told that it is exhaustive all the same.
AS_EXHAUSTIVE = """
from dataclasses import replace
from byzgame.study.selection.stages import DefenseSearch

def begin(search, *given, original=DefenseSearch.__init__):
    original(search, *given)
    search.point = replace(search.point, search="exhaustive")

DefenseSearch.__init__ = begin
"""


class Version:
    """A folder that holds a version as `byzgame`. Python finds it there before the installed one."""

    def __init__(self, home, demo):
        self.home, self.demo = home, read(home / "byzgame" / demo)

    def run(self, study, prelude="", **options):
        """The seconds that the process took, and its run folder."""
        out = tempfile.mkdtemp(dir=self.home)
        arguments = [self.home, json.dumps(study), json.dumps(options | {"out": out})]
        path = os.pathsep.join(filter(None, [str(self.home), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-c", RUN.format(prelude=prelude), *arguments]
        start = time.perf_counter()
        subprocess.run(command, check=True, cwd=self.home, env=os.environ | {"PYTHONPATH": path})
        return time.perf_counter() - start, Path(out)


def read(path):
    return tomllib.loads(path.read_text("utf-8"))


def versions(scratch):
    require(
        find_spec("bs4"), "beautifulsoup4 is installed, which the release imports. It is in the dev extra"
    )
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, stdout=subprocess.PIPE)
    require(archive.returncode == 0, f"this clone has the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(scratch / "release/byzgame")
    (scratch / "checkout").mkdir()
    (scratch / "checkout/byzgame").symlink_to(CHECKOUT)
    return Version(scratch / "release", "study/demo.toml"), Version(
        scratch / "checkout", "study/planning/demo.toml"
    )


def shortened(study, rounds):
    if rounds is None:
        return study
    return study | {
        "training": study["training"] | {"rounds": rounds},
        "payoff": study["payoff"] | {"rounds": 1},
    }


def warmed(version, study, **options):
    """A short run of the same study compiles the kernels first, untimed."""
    version.run(shortened(study, WARM_ROUNDS) | {"seeds": 1}, **options)
    return version.run(study, **options)


def work_in(folder):
    """The training runs of the grid and of the winner's confirmation, and the cells of α under attack."""
    seeds = pd.read_parquet(folder / "trainings.parquet")["seed"]
    attacked = pd.read_parquet(folder / "attacked_payoff.parquet")
    return int((seeds == 0).sum()), int((seeds != 0).sum()), len(attacked)


def grid_row(release, checkout, rounds):
    study = shortened(read(release.home / "byzgame/reports/recommendation/mild.toml"), rounds) | {"seeds": 1}
    study["feedback"]["fresh_seeds"] = 2
    listed = {"attacks": ["she({defense})", "fang({defense})", *study["attacks"]]}
    options = {"exhaustive": True, "report": False}
    before, theirs = warmed(release, study, **options)
    now, ours = warmed(
        checkout, study | {"feedback": study["feedback"] | listed}, prelude=AS_EXHAUSTIVE, **options
    )
    (grid, fresh, alpha), (own_grid, own_fresh, own_alpha) = work_in(theirs), work_in(ours)
    require((grid, alpha) == (own_grid, own_alpha), f"the same work: {work_in(theirs)} and {work_in(ours)}")
    # Rounding may crown another winner, whose own `she` and `fang` may be among the listed attacks.
    require(abs(fresh - own_fresh) <= 4, f"the same confirmation: {fresh} and {own_fresh} runs")
    ratio = before / now
    target = f"{GRID_TARGET}× as fast{'' if ratio >= GRID_TARGET else ', missed'}"
    work = f"the exhaustive mild grid, one seed, {own_grid + own_fresh} runs"
    return row(work, before, now, f"{ratio:.1f}× as fast", target)


def demo_row(release, checkout, rounds):
    before, now = (warmed(each, shortened(each.demo, rounds))[0] for each in (release, checkout))
    ratio = now / before
    target = f"at most {DEMO_TARGET}× the time{'' if ratio <= DEMO_TARGET else ', missed'}"
    return row("each version's demo, with its report", before, now, f"{ratio:.2f}× the time", target)


def row(work, before, now, ratio, target):
    return {
        "work": work,
        RELEASE: f"{before:.1f} s",
        "byzgame": f"{now:.1f} s",
        "ratio": ratio,
        "target": target,
    }


def rows(rounds=None):
    with tempfile.TemporaryDirectory() as scratch:
        both = versions(Path(scratch))
        return [grid_row(*both, rounds), demo_row(*both, rounds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="shorten every training run, to try the script")
    print_table("Against the first release", rows(parser.parse_args().rounds))
