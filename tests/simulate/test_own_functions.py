"""Users' plain functions as rules and attacks, and the files that hold them."""

import pickle
from collections import defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from byzgame.simulate import Server, aggregate, craft, estimate_payoff, load_plugins, parse_attack, parse_rule
from byzgame.simulate.checks.contract import check
from byzgame.simulate.core.source_file import MAX_PLUGIN_BYTES
from byzgame.simulate.plugins import plugins_behind

pytestmark = pytest.mark.usefixtures("own_names")


def my_trmean(updates, f, Spare=0):
    return updates.sort(0).values[f + Spare : len(updates) - f - Spare].mean(0)


def my_ipm(honest, epsilon=0.1):
    return -epsilon * honest.mean(0)


@pytest.mark.parametrize(
    "template",
    ["{}", "nnm({})", "ls({})", "arc({})", "mix({}, krum)", "bucketing({})", "split({}, groups=2)"],
)
def test_a_function_is_wrapped_and_targeted_like_the_rule_that_it_copies(cloud, template):
    parse_rule(my_trmean)

    def column(name):
        rule = template.format(name)
        return estimate_payoff(
            [cloud(9, 300)], attacks=["alie", "nan", f"she({rule})"], rules=[rule], h=2
        ).alpha

    assert column("my_trmean").to_numpy() == pytest.approx(column("trmean").to_numpy(), rel=1e-6)


def test_functions_are_accepted_in_place_of_names(cloud):
    rounds = [cloud(9, 20)]
    own = estimate_payoff(rounds, attacks=[my_ipm, "she(my_trmean)"], rules=[my_trmean], h=2).alpha
    ours = estimate_payoff(rounds, attacks=["ipm", "she(trmean)"], rules=["trmean"], h=2).alpha
    assert (own.index.tolist(), own.columns.tolist()) == (["my_ipm", "she(my_trmean)"], ["my_trmean"])
    assert own.to_numpy() == pytest.approx(ours.to_numpy())


def test_further_arguments_become_part_of_the_name():
    parse_rule(my_trmean), parse_attack(my_ipm)
    rule = parse_rule("MY_TRMEAN(1)")
    assert (str(rule), pickle.loads(pickle.dumps(rule))) == ("my_trmean(spare=1)", rule)
    assert aggregate(rule, [[0.0], [1], [2], [9], [99]], f=1) == [2]
    assert craft("schedule(my_ipm(epsilon=2, knowledge='own'))", [[1.0], [9]], h=1).tolist() == [[-2]]
    with pytest.raises(ValueError, match=r"has no argument 'spar'. Did you mean 'spare'"):
        parse_rule("my_trmean(spar=1)")


def test_the_round_is_supplied_by_argument_name():
    def follow(updates, root, previous):
        return root if previous is None else previous + updates[0]

    server = Server(follow)
    assert [server.aggregate([[2.0]], root=[5.0])[0] for _ in range(3)] == [5, 7, 9]
    with pytest.raises(ValueError, match="follow needs the server's own update"):
        aggregate(follow, [[2.0]])
    rows = craft(lambda honest, h, f, own, round: own + 10 * h + f + round, [[1.0], [2], [3]], h=2, f=5)
    assert rows.tolist() == [[26], [27]]


def test_callables_without_a_free_name_get_a_number():
    def median(updates):
        return updates[0]

    given = [lambda x: x[0], lambda x: x[1], median, partial(my_trmean, Spare=1)]
    assert [str(parse_rule(each)) for each in given] == ["function_1", "function_2", "median_1", "partial_1"]
    assert aggregate("median", [[1.0], [2], [3]]) == [2]


def test_a_function_may_overwrite_its_input_and_draw_with_torch():
    def rough(updates):
        return updates.normal_()[0]

    updates, state = np.zeros((3, 2)), torch.get_rng_state()
    first, again, other = (aggregate(rough, updates, seed=seed).tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert not updates.any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.median(0), r"Add \.values"),
        (lambda x: x.mean(1), r"returned the shape \(3,\), not \(2,\)"),
        (lambda x: None, "returned None"),
        (lambda x: "text", "must be an array of real numbers"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
        (lambda: 0, "must take the updates"),
        (lambda x, share: x[0], "needs its argument 'share'"),
    ],
)
def test_a_faulty_function_is_explained(function, message):
    with pytest.raises(ValueError, match=message):
        aggregate(function, np.ones((3, 2)))


def breaches(subject):
    return {verdict.clause.name: verdict.case for verdict in check(subject, 20) if verdict.case}


def test_the_search_finds_each_kind_of_fault_and_shrinks_it():
    assert not breaches(parse_rule(my_trmean))
    assert not breaches(parse_attack(my_ipm))
    runaway = breaches(parse_rule(lambda x: x.mean(0)))["bounded"]
    assert (runaway.honest.tolist(), runaway.forged.tolist()) == ([[0], [0]], [[1e4]])
    undefined = breaches(parse_rule(lambda x: (x / x.norm(dim=1, keepdim=True)).mean(0)))
    assert undefined["finite"].updates.tolist() == [[0]]
    assert {"identical", "units"} <= set(undefined)
    assert "pure" in breaches(parse_rule(lambda x: x[np.random.randint(len(x))]))  # noqa: NPY002
    assert breaches(parse_rule(lambda x: x[:, :2].median(0).values))["shape"].honest.shape == (1, 3)


def test_a_function_may_decline_small_rounds_but_not_all():
    def picky(updates, f, least=3):
        if len(updates) < 2 * f + least:
            raise ValueError("too few")
        return updates.median(0).values

    assert not breaches(parse_rule(picky))
    assert "shape" in breaches(parse_rule("picky(least=99)"))


def write(folder, name, source):
    (folder / name).write_bytes(source if isinstance(source, bytes) else source.encode())
    return folder / name


def test_a_file_gives_its_public_functions_and_classes(tmp_path):
    source = """
from dataclasses import dataclass
from os.path import join
from byzgame.simulate.rules.mean import Mean

def _helper(x): return x[-1]
def Last(updates): return _helper(updates)
first = lambda updates: updates[0]
def opposite(honest): return -honest[0]

@dataclass(frozen=True)
class Plain(Mean, name="plain"):
    "The mean."
"""
    load_plugins(write(tmp_path, "mine.py", source))
    assert [aggregate(rule, [[1.0], [5]])[0] for rule in ("last", "first", "plain")] == [5, 1, 3]
    assert craft("opposite", [[1.0], [5]], h=1).tolist() == [[-1]]
    for hidden in ("_helper", "join", "opposite"):
        with pytest.raises(ValueError, match="unknown rule"):
            parse_rule(hidden)
    assert [plugin.name for plugin in files_of("she(nnm(plain))") + files_of("last")] == ["mine.py"] * 2
    assert files_of("she(ls(krum, radius='median'))") == ()


def files_of(attack):
    return plugins_behind(map(type, parse_attack(attack).nested_parts()))


def test_an_edited_file_replaces_its_earlier_self(tmp_path):
    load_plugins(write(tmp_path, "mine.py", "def pick(x): return x[0]\ndef gone(x): return x[0]"))
    before = files_of("she(pick)")[0].digest
    load_plugins(write(tmp_path, "mine.py", "def pick(x): return x[1]"))
    assert (aggregate("pick", [[1.0], [5]]), files_of("she(pick)")[0].digest != before) == ([5], True)
    with pytest.raises(ValueError, match="unknown rule 'gone'"):
        parse_rule("gone")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_the_way_that_a_file_was_saved_changes_nothing(tmp_path, saved):
    source, digests = 'def pick(x):\n    "Naïve."\n    return x[0]\n', []
    for content in (source, saved(source)):
        load_plugins(write(tmp_path, "mine.py", content))
        digests.append(files_of("she(pick)")[0].digest)
    assert (digests[0], parse_rule("pick").summary()) == (digests[1], "Naïve.")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef broken(:", "mine.py, line 2: SyntaxError"),
        ("\n\nimport beside_it", "line 3: ModuleNotFoundError.*not the files beside it"),
        ("raise SystemExit(3)", "line 1: SystemExit"),
        ("def clip(x): return x", "defines clip, which is a built-in rule"),
        (
            "from byzgame.simulate import Rule\nclass M(Rule, name='median'): pass",
            "median is a built-in rule",
        ),
        ("x = 1", "defines no rule or attack"),
        ("def pick(x): return x[0]", "other.py and mine.py both define pick"),
        ("def pick(x): pass".encode("utf-16"), "not UTF-8"),
        ("#" * (MAX_PLUGIN_BYTES + 1), "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_file_is_explained_and_nothing_is_loaded(tmp_path, source, message):
    other = write(tmp_path, "other.py", "def pick(x): return x[1]")
    with pytest.raises(ValueError, match=message):
        load_plugins(other, write(tmp_path, "mine.py", source))
    with pytest.raises(ValueError, match="unknown rule"):
        parse_rule("pick")


def test_a_partial_keeps_the_f_that_it_was_given():
    assert aggregate(partial(my_trmean, f=1), [[0.0], [1], [2], [9], [99]], f=2) == [4]


class Drifting:
    """It keeps state in every way that an object commonly does."""

    def __init__(self):
        self.recent, self.counts, self.total = deque(maxlen=2), defaultdict(int), torch.zeros(1).double()
        self.noise, self.coin = torch.Generator().manual_seed(0), np.random.default_rng(0)
        self.inner = SimpleNamespace(last=None)

    def __call__(self, updates):
        self.recent.append(updates.mean(0))
        self.counts[len(self.counts)] += 1
        self.total.add_(updates[0])
        last, self.inner.last = self.inner.last, updates[1]
        chance = torch.rand(1, generator=self.noise) + self.coin.random()
        return sum(self.recent) + len(self.counts) * self.total + (0 if last is None else last) + chance


@pytest.mark.parametrize("form", [lambda own: own, lambda own: own.__call__, partial])
def test_an_objects_attributes_are_its_state(form):
    plain, given = Drifting(), Drifting()
    server = Server(form(given))
    for updates in torch.arange(12.0, dtype=torch.float64).view(4, 3, 1):
        saved = server.state_dict()
        server.aggregate(100 * updates)
        server.load_state_dict(saved)
        assert server.aggregate(updates) == plain(updates)
    assert (given.counts, given.total) == ({}, 0)


def test_an_object_that_only_reads_its_attributes_has_no_memory():
    class Weighted:
        def __init__(self):
            self.weights = torch.ones(3)

        def __call__(self, updates):
            return self.weights @ updates

    assert not parse_rule(Weighted()).remembers
