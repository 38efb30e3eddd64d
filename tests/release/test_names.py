"""Every released name of a rule, attack, model and split, with its arguments."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from byzgame.simulate import Server, craft, estimate_payoff, parse_attack, parse_rule

# Each name with its arguments in their released order, and their released defaults.
RULES = """
    arc(median); bucketing(median, s=2); bulyan; caf; centered_clipping(radius='median', steps=1);
    clip(mean, radius='median'); dnc(coordinates=10000, passes=1); fedavg; fltrust; foolsgold;
    hedge(median, median, score='distance', rate=1.0); krum(neighbours=None);
    ls(median, alpha_t=1.0, alpha_b=1.0, radius=1.0); ls_root(alpha_t=1.0, alpha_b=1.0, radius=1.0); mda;
    meamed; mean; median; mix(median, median, p=None); monna(pivot=0); multi_krum(m=None, neighbours=None);
    nnm(median); rfa(steps=None); signguard(fraction=0.1); smea; split(median, groups=10);
    trmean(b=None, fraction=None); weighted(mean, median, threshold=0.0); zeno(rho=0.0005)
"""
ATTACKS = """
    alie(z=None); drift(scale=8.0, window=10); fang(krum, shifted=False); gaussian(sigma=0.5); inf;
    ipm(epsilon=0.1); label_flip; mimic(warmup=10); min_max(direction='unit'); min_sum(direction='unit'); nan;
    none; orthogonal(length=1.0); schedule(alie, start=0, on=1, off=0); she(median, direction='best');
    sign_flip(scale=1.0); strongest(median, steps=8); watcher(median, krum)
"""
MODELS = """
    mlp(hidden=[100]); lenet5; convnet(hidden=2048, batch_norm=True, dropout=0);
    alexnet(hidden=1024, dropout=0.5); vgg11(batch_norm=True)
"""
SPLITS = "iid; natural; rare(rest=iid, label=0, holders=2)"
DATA_SETS = "digits; mnist; fashion-mnist; svhn; cifar10; cifar100; femnist"

# Every argument away from its default. A random rule gets values with which its draw does not matter.
CHANGED_RULES = """
    bucketing(median, s=1); centered_clipping(radius=0.5, steps=3); clip(mean, radius=0.5);
    dnc(coordinates=3, passes=2); hedge(mean, median, score='loss', rate=90); krum(neighbours=1);
    ls(multi_krum, alpha_t=2, alpha_b=0.5, radius='median'); ls_root(alpha_t=2, alpha_b=0.5, radius=3);
    mix(mean, median, p=[0, 1]); monna(pivot=4); multi_krum(m=3, neighbours=1); rfa(steps=500);
    signguard(fraction=0.5); split(median, groups=2); trmean(b=3); trmean(b=None, fraction=0.4);
    weighted(mean, median, threshold=0.5); zeno(rho=50)
"""
CHANGED_ATTACKS = """
    alie(z=1.5); ipm(epsilon=2); mimic(warmup=1); min_max(direction='std'); min_sum(direction='sign');
    orthogonal(length=2); schedule(ipm, start=1, on=2, off=1); sign_flip(scale=3)
"""
SEARCHES = """
    she(median, direction='unit'); she(krum, direction='std'); she(trmean, direction='sign'); she(median);
    fang(krum, shifted=True); strongest(median); strongest(krum, steps=1); watcher(median, krum)
"""
# Their released defaults depended on the size of the updates, and did not defend small ones.
HAD_UNITS = ("ls", "ls_root", "zeno")
ASSERTED_APART = ("drift", "fang", "gaussian", "inf", "label_flip", "nan", "she", "strongest", "watcher")

NOTES_THE_LENGTH = """
import pathlib

def size(updates):
    pathlib.Path("length").write_text(str(updates.shape[1]))
    return updates[0]
"""
# Five rounds of nine honest updates, made by formula so that no random generator has a say.
ROUNDS = 2 + np.sin(np.arange(5 * 9 * 4).reshape(5, 9, 4) ** 2.0)


def listed(names):
    return [name.strip() for name in names.split(";")]


def word_of(name):
    return name.partition("(")[0]


def by_position(name):
    """A rule that takes any number of rules has no other positional argument."""
    return name if word_of(name) in ("mix", "weighted", "hedge") else re.sub(r"\w+=", "", name)


def without_keywords(name):
    return re.sub(r"(, )?\w+=(\[.*?]|[^,)]+)", "", name).removesuffix("()")


@pytest.mark.parametrize(
    ("parse", "names"), [(parse_rule, RULES), (parse_attack, ATTACKS)], ids=["rules", "attacks"]
)
def test_arguments_keep_their_defaults(parse, names):
    for name in listed(names):
        assert parse(name) == parse(by_position(name))
        assert (parse(name) == parse(without_keywords(name))) != (word_of(name) in HAD_UNITS)


def test_arguments_keep_their_order():
    for name in listed(CHANGED_RULES):
        assert parse_rule(name) == parse_rule(by_position(name)) != parse_rule(without_keywords(name))
    for name in listed(f"{CHANGED_ATTACKS}; {SEARCHES}; drift(scale=2, window=3); gaussian(sigma=2)"):
        assert parse_attack(name) == parse_attack(by_position(name))


@pytest.mark.parametrize("name", listed(f"{RULES}; {CHANGED_RULES}".replace("bucketing(median, s=2);", "")))
def test_a_rule_gives_the_released_output(name, released):
    server, root = Server(name, f=2, seed=0), np.full(4, 2.0)
    for honest in ROUNDS[:3]:
        updates = np.vstack([honest, -30 * honest[:2]])
        output = server.aggregate(
            updates, root=root, root_loss=lambda step: np.square(step - root).sum(), sizes=np.arange(1, 12)
        )
    np.testing.assert_allclose(output, released(output), rtol=1e-5)


def test_bucketing_averages_groups_of_s():
    updates = np.array([[0.0], [0], [0], [8]])
    assert [Server(f"bucketing(median, s={s})").aggregate(updates)[0] for s in (1, 2)] == [0, 2]


def harm(attack, rule):
    return estimate_payoff(ROUNDS, attacks=[attack], rules=[rule], h=2).rounds[["alpha", "inner_product"]]


@pytest.mark.parametrize(
    "name", [name for name in listed(f"{ATTACKS}; {CHANGED_ATTACKS}") if word_of(name) not in ASSERTED_APART]
)
def test_an_attack_does_the_released_harm(name, released):
    found = harm(name, "mean")
    np.testing.assert_allclose(found, released(found), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", listed(SEARCHES))
def test_a_search_is_no_weaker_than_released(name, released):
    alpha = harm(name, re.split("[(,)]", name)[1])["alpha"].mean()
    assert alpha > 0.95 * released(alpha)


def test_the_attacks_that_draw_or_send_no_number():
    honest, mean = ROUNDS[0], ROUNDS[0].mean(0)
    assert np.isnan(craft("nan", honest, h=2)).all()
    assert np.isinf(craft("inf", honest, h=2)).all()
    assert craft("gaussian(sigma=3)", honest, h=500, seed=0).std() == pytest.approx(3, rel=0.1)
    lengths = [np.linalg.norm(craft(f"drift({scale}, 3)", honest, h=1, seed=0)) for scale in (1, 2)]
    assert lengths[1] == pytest.approx(2 * lengths[0]) == 2 * np.linalg.norm(honest[0])
    assert (craft("fang(median)", honest, h=2, seed=0) <= honest.min(0)).all()
    selected = craft("fang(krum)", honest, h=2, seed=0)
    assert selected / selected[0, 0] == pytest.approx(np.sign([mean, mean]))
    assert selected[0, 0] < 0


@pytest.mark.parametrize(
    "name",
    listed("alie(; ipm(; mimic(; min_max(; min_sum(; orthogonal(; she(krum,; fang(krum,; strongest(median,"),
)
def test_attackers_who_know_only_their_own_updates_ignore_the_rest(name):
    other = np.vstack([ROUNDS[0, :3], 3 * ROUNDS[1, 3:]])
    first, second = (craft(f"{name} knowledge='own')", rows, h=3, seed=0) for rows in (ROUNDS[0], other))
    np.testing.assert_allclose(first, second)
    assert parse_attack(f"{name} knowledge='all')") == parse_attack(f"{name})")


def test_list_names_them_all(byzgame):
    catalogue, text = json.loads(byzgame("list --json").out), byzgame("list").out
    splits = f"{SPLITS}; dirichlet; classes"
    kinds = {"rules": RULES, "attacks": ATTACKS, "models": MODELS, "splits": splits, "datasets": DATA_SETS}
    for kind, names in kinds.items():
        assert set(map(word_of, listed(names))) <= set(catalogue[kind]) & set(text.split())


@pytest.fixture
def pictures():
    np.savez("pictures.npz", x=np.sin(np.arange(40 * 1024.0)).reshape(40, 1, 32, 32), y=np.arange(40) % 4)
    return {
        "seeds": 1,
        "rules": ["mean"],
        "data": {"path": "pictures.npz"},
        "federation": {"clients": 2, "byzantine": 0},
        "training": {"rounds": 1, "batch_size": 2},
        "payoff": {"rounds": 1, "best_responses": 0},
    }


@pytest.mark.parametrize(
    ("key", "defaults", "changed"),
    [
        (
            "model.name",
            MODELS,
            "convnet(hidden=4, batch_norm=False, dropout=0.1); alexnet(hidden=4, dropout=0)",
        ),
        ("data.split", "rare(rest=iid, label=0, holders=2)", "dirichlet(beta=0.5); classes(k=2)"),
        ("data.split", "iid", "rare(rest=classes(2), label=1, holders=1)"),
    ],
    ids=["models", "splits", "nested splits"],
)
def test_models_and_splits_keep_their_arguments(pictures, planned, key, defaults, changed):
    pairs = [(name, spell(name)) for name in listed(defaults) for spell in (by_position, without_keywords)]
    pairs += [(name, by_position(name)) for name in listed(changed)]
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    study = pictures | {"attacks": ["none"], "sweep": {key: names}}
    meanings = dict(zip(names, (point["setting"] for point in planned(study)["points"]), strict=True))
    for first, second in pairs:
        assert meanings[first] == meanings[second]
    assert len({str(setting) for setting in meanings.values()}) == len(listed(f"{defaults}; {changed}"))


@pytest.mark.parametrize("name", listed("mlp([3, 2]); lenet5; convnet(4, False, 0.1)"))
def test_a_model_gives_updates_of_the_released_length(name, pictures, compute, released):
    Path("size.py").write_text(NOTES_THE_LENGTH)
    own = {"plugins": ["size.py"], "rules": ["size"], "attacks": ["none"]}
    assert compute(pictures | own | {"model": {"name": name}}, train=False).payoff["mean_norm"].item() > 0
    length = int(Path("length").read_text())
    assert length == released(length)
