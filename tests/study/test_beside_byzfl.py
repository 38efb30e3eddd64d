"""ByzFL 0.0.11's own objects in our training, and our rules in its server."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from byzgame.simulate import Server, craft
from byzgame.simulate.core.streams import Stream
from byzgame.study import train

byzfl = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "peers.py")["byzfl"]
pytestmark = pytest.mark.usefixtures("notebook")

STUDY = {
    "model": {"name": "mlp(hidden=[8])"},
    "federation": {"clients": 7, "byzantine": 2},
    "training": {"rounds": 6, "evaluations": 1},
    "task": {"metric": lambda labels, chances: -np.log(chances[range(len(labels)), labels] + 1e-12).mean()},
}


def final(rules, attacks, key):
    curves = train(rules, attacks, study=STUDY, workers=1)
    return curves[curves["round"] == 6].set_index(key)["score"]


def classes_of(module):
    return {name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__}


def test_every_aggregator_trains_and_ends_where_our_rule_does():
    them = byzfl("aggregators")
    pairs = {
        "Average": (them.Average(), "mean"),
        "Median": (them.Median(), "median"),
        "TrMean": (them.TrMean(2), "trmean"),
        "Meamed": (them.Meamed(2), "meamed"),
        "Krum": (them.Krum(2), "krum(neighbours=4)"),
        "MultiKrum": (them.MultiKrum(2), "multi_krum(neighbours=4)"),
        "MDA": (them.MDA(2), "mda"),
        "CenteredClipping": (them.CenteredClipping(tau=0.1), "centered_clipping(radius=0.1, steps=1)"),
        "NNM": (lambda updates: them.TrMean(2)(them.NNM(2)(updates)), "nnm(trmean)"),
    }
    others = {"GeometricMedian": them.GeometricMedian(), "CAF": them.CAF(2), "SMEA": them.SMEA(2)}
    assert {*pairs, *others, "MoNNA"} >= classes_of(them.aggregators)
    ours = final({name: rule for name, (_, rule) in pairs.items()}, "ipm(epsilon=3)", "rule")
    theirs = final({name: rule for name, (rule, _) in pairs.items()} | others, "ipm(epsilon=3)", "rule")
    assert theirs[list(pairs)].to_dict() == pytest.approx(ours.to_dict(), rel=1e-4)
    assert (theirs[list(others)] < theirs["Average"]).all()
    # Theirs trusts a row, and ours an honest client, who on this seed is in the row that is given here.
    row = int(Stream.from_seed(0).child("attackers").numpy().permutation(7)[0])
    trusting = final([them.MoNNA(2, idx=row), "monna"], "ipm(epsilon=3)", "rule")
    assert trusting["monna_1"] == pytest.approx(trusting["monna"], rel=1e-4)


def test_trying_centred_clipping_out_leaves_its_momentum_alone():
    theirs = byzfl("aggregators").CenteredClipping(tau=0.1)
    rules = {"theirs": theirs, "ours": "centered_clipping(radius=0.1, steps=1)"}
    chain = byzfl("fed_framework.robust_aggregator").RobustAggregator(
        {"name": "CenteredClipping", "parameters": {"tau": 0.1}}, [{"name": "NNM", "parameters": {"f": 2}}]
    )
    mixed = final([chain.aggregate_vectors, f"nnm({rules['ours']})"], "ipm(epsilon=3)", "rule")
    assert mixed.iloc[0] == pytest.approx(mixed.iloc[1], rel=1e-4)
    scores = final(rules, "she({rule}, direction='std')", "rule")
    assert (scores["theirs"], theirs.m) == (pytest.approx(scores["ours"], rel=1e-3), None)


def test_every_attack_trains_and_ends_where_ours_does():
    them = byzfl("attacks")
    pairs = {
        "SignFlipping": (them.SignFlipping(), "ipm(epsilon=1)"),
        "InnerProductManipulation": (them.InnerProductManipulation(3.0), "ipm(epsilon=3)"),
        "Inf": (them.Inf(), "inf"),
    }
    aim = {"agg": Server("trmean", f=2).aggregate, "pre_agg_list": [], "f": 2, "evals": 4}
    others = {
        name: getattr(them, name)() for name in ("ALittleIsEnough", "Mimic", "Gaussian", "LabelFlipping")
    }
    for name in ("Optimal_ALittleIsEnough", "Optimal_InnerProductManipulation"):
        others[name] = getattr(them, name)(**aim)
    assert {*pairs, *others} == classes_of(them.attacks)
    ours = final("trmean", {name: attack for name, (_, attack) in pairs.items()}, "attack")
    theirs = final("trmean", {name: attack for name, (attack, _) in pairs.items()} | others, "attack")
    assert theirs[list(pairs)].to_dict() == pytest.approx(ours.to_dict(), rel=1e-4)
    assert theirs.nunique() == len(theirs)
    honest = torch.randn(5, 9, generator=torch.Generator().manual_seed(0))
    for name, attack in others.items():
        if name != "Gaussian":
            assert craft(attack, honest, h=2)[1].equal(attack(honest)), name


def test_our_rule_steps_byzfls_server_as_its_own_does():
    def stepped(ours):
        torch.manual_seed(0)
        server = byzfl("fed_framework.server").Server(
            {"device": "cpu", "model_name": "logreg_mnist", "optimizer_name": "SGD", "learning_rate": 0.1}
            | {"weight_decay": 0.0, "milestones": [9], "learning_rate_decay": 0.5}
            | {"test_loader": torch.utils.data.DataLoader([0]), "pre_agg_list": []}
            | {"aggregator_info": {"name": "CenteredClipping", "parameters": {"tau": 5.0}}}
        )
        if ours:
            server.robust_aggregator.aggregator = Server(ours, f=2).aggregate
        for _ in range(3):
            server.update_model_with_gradients(list(torch.randn(7, 7850)))
        return server.get_flat_parameters()

    torch.testing.assert_close(stepped("centered_clipping(radius=5, steps=1)"), stepped(None))
    assert not torch.allclose(stepped("median"), stepped(None))
