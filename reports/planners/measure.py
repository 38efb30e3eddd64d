"""Ask the two papers' questions of `lookahead`: python measure.py RUNS [secrecy | theorem | inclusion ...]

It stores every run's figures in tables/ and draws them. With no argument it only draws.
"""

import sys
from pathlib import Path

import draw
import pandas as pd
import theorem
from joblib import Parallel, delayed

from byzgame.analysis.results.impact import is_baseline
from byzgame.analysis.results.run import Outcome
from byzgame.simulate import parse_rule
from byzgame.study import run_study
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.prepare import load_study

HERE = Path(__file__).resolve().parent


def outcomes(name: str, runs: Path) -> list[Outcome]:
    run = run_study(HERE / f"{name}.toml", out=runs / name, device="cpu", progress=True, report=False)
    if len(run.failures):
        raise SystemExit(f"Some cells failed:\n{run.failures}")
    return run.outcomes


def losses(outcome: Outcome) -> pd.DataFrame:
    runs = outcome.trainings
    baseline = runs.loc[is_baseline(runs)].set_index("seed")["test_accuracy"]
    return runs.assign(loss=100 * (runs["seed"].map(baseline) - runs["test_accuracy"]))


def secrecy(runs: Path) -> pd.DataFrame:
    tables = []
    for outcome in outcomes("secrecy", runs):
        for defense in outcome.point.defenses:
            own = losses(outcome).query("rule == @defense.rule and attack in @defense.attacks")
            tables.append(own.assign(attackers=outcome.point.h, server=defense.title, kind=defense.kind))
    columns = ["attackers", "server", "kind", "rule", "attack", "seed", "loss", "validation_accuracy"]
    return pd.concat(tables)[columns]


def inclusion(runs: Path) -> pd.DataFrame:
    tables = []
    for outcome in outcomes("inclusion", runs):
        last = outcome.classes.query("label == 1 and round == round.max()")
        rare = 100 * last.set_index(["rule", "attack", "seed"])["test_accuracy"]
        table = losses(outcome).join(rare.rename("rare_accuracy"), on=["rule", "attack", "seed"])
        tables.append(table.assign(base=outcome.point.swept["base"]))
    table = pd.concat(tables).drop_duplicates(["base", "rule", "attack", "seed"])
    rules = table["rule"].map(parse_rule)
    table = table.assign(
        alpha_b=[getattr(rule, "alpha_b", 0.0) for rule in rules],
        radius=[getattr(rule, "radius", None) for rule in rules],
        attack=table["attack"].str.partition("(")[0],
    )
    return table[["base", "rule", "alpha_b", "radius", "attack", "seed", "loss", "rare_accuracy"]]


def condition(_: Path) -> pd.DataFrame:
    """In the setting of secrecy.toml that has the most attackers."""
    plan = make_plans(*load_study(HERE / "secrecy.toml"))[-1]
    return pd.concat(Parallel(n_jobs=-1)(delayed(theorem.measure)(plan, seed) for seed in plan.seeds))


QUESTIONS = {"secrecy": secrecy, "theorem": condition, "inclusion": inclusion}

if __name__ == "__main__":
    (HERE / "tables").mkdir(exist_ok=True)
    for name in sys.argv[2:] or QUESTIONS:
        file = HERE / f"tables/{name}-runs.csv"
        if sys.argv[1:]:
            QUESTIONS[name](Path(sys.argv[1])).to_csv(file, index=False, float_format="%.4f")
        getattr(draw, name)(pd.read_csv(file))
