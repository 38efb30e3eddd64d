"""The released signatures, flags and study keys, as data. Each may gain members, and none may change."""

import inspect
import re
from operator import attrgetter

import pytest

from byzgame import gametheory, simulate, study
from byzgame.study import flower

# Each lambda stands for its signature.
# fmt: off
SIGNATURES = {
    simulate: {
        "aggregate": lambda rule, updates, *, f=None, seed=None, root=None, root_loss=None, sizes=None: ...,
        "craft": lambda attack, honest, *, h, f=None, seed=None, root=None, root_loss=None: ...,
        "estimate_payoff": lambda rounds, *, rules, attacks=None, h, f=None, seed=0: ...,
        "load_plugins": lambda *paths: ...,
        "parse_attack": lambda text: ...,
        "parse_rule": lambda text: ...,
        "Attack.parse": lambda text: ...,
        "Rule.parse": lambda text: ...,
        "Server": lambda rule, *, f=None, seed=None: ...,
        "Server.aggregate": lambda self, updates, *, clients=None, root=None, root_loss=None, sizes=None: ...,
    },
    gametheory: {
        "best_attack": lambda payoff, p: ...,
        "best_defense": lambda payoff, prior=None: ...,
        "bootstrap": lambda samples, *, resamples=1000, level=0.95, seed=0: ...,
        "compare_defenses": lambda samples, first, second, *, resamples=1000, level=0.95, seed=0: ...,
        "diagonal_violations": lambda payoff, tuned=None: ...,
        "dominated": lambda payoff: ...,
        "evaluate": lambda payoff, p=None, prior=None: ...,
        "fictitious_play": lambda payoff, p=None, *, prior=None, rounds=200, runs=200, seed=0: ...,
        "inclusion_bound": lambda *, penalised, trusted, alpha_t=1, alpha_b=1, radius=1: ...,
        "knowledge_curve": lambda payoff, prior=None, informed=None: ...,
        "nash_equilibria": lambda payoff, attacker_payoff: ...,
        "plan_sampling": lambda clients, byzantine, sampled, rounds, *, level=0.95, tolerated=None: ...,
        "published_coefficient": lambda rule, n, f, *, nnm=False: ...,
        "solve": lambda payoff: ...,
        "solve_constrained": lambda payoff, *, inner_products=None, condition="sufficient", max_share=None,
            times=None, max_time=None, clean_losses=None, max_clean_loss=None: ...,
        "stackelberg": lambda payoff, attacker_payoff: ...,
        "theorem1": lambda inner_products, p: ...,
        "theorem2": lambda alpha, p, *, rounds, sampled, byzantine, smoothness, initial_gap, local_variance,
            heterogeneity, initial_gradient_norm=None: ...,
    },
    study: {
        "load_run": lambda folder: ...,
        "run_study": lambda study=None, *, out, model=None, data=None, workers=None, scheduler=None,
            device="auto", train=True, exhaustive=False, strategy=None, report=True, progress=False: ...,
    },
    flower: {
        "RobustStrategy": lambda defense, *, f=None, root_train_fn=None, root_loss_fn=None, record=None,
            record_every=1, **options: ...,
    },
}
# fmt: on
CLASSES = {simulate: {"Payoff"}, gametheory: {"ConflictError", "Equilibrium", "SolverError"}}

STUDY_FLAGS = "--out --device --workers --scheduler --dry-run"
FLAGS = {
    "run": f"{STUDY_FLAGS} --exhaustive",
    "payoff": f"{STUDY_FLAGS} --updates --byzantine",
    "train": f"{STUDY_FLAGS} --strategy",
    "report": "",
    "init": "--preset",
    "list": "--json",
    "check": "--plugins --attack",
    "solve": """--json --out --higher-is-better --transpose --sheet --column --decimal --inner-products
        --condition --max-share --times --max-time --clean-losses --max-clean-loss --prior --attacker-payoff
        --resamples --seed --clients --byzantine""",
}

# None marks a default that follows from other keys. RESOLVED has what those come to in an empty study.
STUDY_KEYS = {
    "seeds": 3,
    "plugins": [],
    "data": dict.fromkeys(["name", "path", "test_path", "subset", "sheet", "label", "client", "features"])
    | {"ignore": [], "missing": "refuse", "decimal": None, "test_share": 0.2, "standardize": True}
    | {"downscale": 1, "split": None, "root_samples": None, "validation_share": 0.1},
    "model": {"name": "mlp"},
    "federation": dict.fromkeys(["clients", "byzantine", "byzantine_share", "sampled", "f"]),
    "training": {"rounds": 100, "learning_rate": None, "momentum": 0.9, "weight_decay": 0, "batch_size": 32}
    | {"local_steps": None, "rsa": None, "evaluations": 10, "inclusion": False, "checkpoint_seconds": 60},
    "payoff": {"rounds": 8, "best_responses": 20, "strongest": False},
    "feedback": {"attacks": "all", "rules": None, "mixes": None, "fresh_seeds": None},
    "sweep": {},
}
RESOLVED = {"data": "digits", "seeds": [0, 1, 2], "n": 20, "h": 4} | {
    "setting": {
        "split": "iid",
        "clients": 20,
        "byzantine": 4,
        "f": 4,
        "learning_rate": 0.5,
        "root_samples": 100,
    }
}
DEFAULT_RULES = {"mean", "multi_krum", "median", "trmean", "bulyan", "ls(median, radius='median')"}
DEFAULT_ATTACKS = {
    "none",
    "gaussian",
    "label_flip",
    "sign_flip",
    "alie",
    "alie(z=1.5)",
    "ipm",
    "ipm(epsilon=2)",
    "mimic",
    "min_max",
    "min_sum",
}


def breaks(released, current):
    """The parameters through which a call that suited `released` would fail on `current`, or mean more."""
    old, new = (inspect.signature(each).parameters for each in (released, current))
    gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    broken = [name for name, now in new.items() if name not in old and now.default is now.empty]
    broken = [name for name in broken if new[name].kind not in gathering]
    for place, (name, then) in enumerate(old.items()):
        now = new.get(name)
        if then.kind in gathering:
            kept = then.kind in [each.kind for each in new.values()]
        elif now is None or then.default not in (then.empty, now.default):
            kept = False
        elif then.kind is then.KEYWORD_ONLY:
            kept = now.kind in (now.KEYWORD_ONLY, now.POSITIONAL_OR_KEYWORD)
        else:
            kept = now.kind is then.kind and list(new).index(name) == place
        broken += [] if kept else [name]
    return broken


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: ..., []),
        (lambda a, b=1: ..., ["c"]),
        (lambda x, b=1, *, c=2: ..., ["x", "a"]),
        (lambda a, d=0, b=1, *, c=2: ..., ["b"]),
        (lambda a, *, b=1, c=2: ..., ["b"]),
        (lambda a, /, b=1, *, c=2: ..., ["a"]),
        (lambda a, b=1, *, c=3: ..., ["c"]),
        (lambda a, b, *, c=2: ..., ["b"]),
        (lambda a, b=1, *, c=2, d: ..., ["d"]),
    ],
)
def test_the_guard_allows_additions_and_nothing_else(current, broken):
    assert breaks(lambda a, b=1, *, c=2: ..., current) == broken


@pytest.mark.parametrize("module", SIGNATURES, ids=attrgetter("__name__"))
def test_exports_keep_their_signatures(module):
    exported = {name.partition(".")[0] for name in SIGNATURES[module]} | CLASSES.get(module, set())
    assert exported <= {name for name in module.__all__ if hasattr(module, name)}
    broken = {name: breaks(then, attrgetter(name)(module)) for name, then in SIGNATURES[module].items()}
    assert {name: parameters for name, parameters in broken.items() if parameters} == {}


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(byzgame, command):
    assert re.search(rf"^\W*{command}\s", byzgame("-h").out, re.MULTILINE)
    text = byzgame(f"{command} --help").out
    assert set(FLAGS[command].split()) <= set(
        re.findall(r"^\W{1,6}?(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
    )
    if "--device" in FLAGS[command]:
        assert "default: auto" in " ".join(text.split())


def test_study_keys_keep_their_defaults(planned, assert_holds):
    manifest = planned({})
    assert_holds(manifest, {"finished": False, "study": STUDY_KEYS, "points": [RESOLVED]})
    [point] = manifest["points"]
    assert {column["rule"] for column in point["columns"]} >= DEFAULT_RULES
    tuned = {f"{attack}({rule})" for attack in ("she", "fang") for rule in DEFAULT_RULES}
    assert set(point["attacks"]) >= DEFAULT_ATTACKS | tuned
    assert planned({"training": {"local_steps": 2}})["points"][0]["setting"]["learning_rate"] == 0.05
