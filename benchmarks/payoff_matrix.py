"""The 10 × 4 payoff matrix: tuned ALIE and IPM against each of four rules, plain ALIE and plain IPM."""

from functools import partial

import numpy as np
import torch
from measure import comparison, print_table, require, seconds
from peers import byzfl, installed, paths
from workloads import H, N, lenet5_updates

from byzgame.simulate import estimate_payoff

# ByzFL's Krum score counts one more neighbour than the default here.
RULES = ["median", "trmean(b=8)", f"multi_krum(neighbours={N - H - 1})", "rfa"]
ATTACKS = [
    *(f"she({rule}, direction='{direction}')" for direction in ("std", "unit") for rule in RULES),
    *("alie(z=-1.5)", "ipm(epsilon=2)"),
]


def peer_rules(**rfa):
    rules = byzfl("aggregators")
    return [rules.Median(), rules.TrMean(8), rules.MultiKrum(H), rules.GeometricMedian(**rfa)]


def peer_matrix(honest, rules):
    attacks = byzfl("attacks.attacks")
    searches = (attacks.Optimal_ALittleIsEnough, attacks.Optimal_InnerProductManipulation)
    played = [search(agg=rule, pre_agg_list=[], f=H) for search in searches for rule in rules]
    stack = torch.vstack if isinstance(honest, torch.Tensor) else np.vstack
    mean = honest.mean(0)
    spread = ((honest - mean) ** 2).sum() / len(honest)
    alpha = []
    for attack in [*played, attacks.ALittleIsEnough(1.5), attacks.InnerProductManipulation(2.0)]:
        updates = stack([honest, *[attack(honest)] * H])
        alpha.append([float(((rule(updates) - mean) ** 2).sum() / spread) for rule in rules])
    return np.array(alpha)


def our_matrix(honest):
    return estimate_payoff([honest], attacks=ATTACKS, rules=RULES, h=H, f=H).alpha.to_numpy()


def check(honest):
    """Not timed. ByzFL's geometric median is run to convergence here, so that both face the same rule."""
    ours, theirs = our_matrix(honest), peer_matrix(honest, peer_rules(nu=1e-9, T=30))
    require(np.allclose(ours[8:], theirs[8:], rtol=2e-3), "the plain attacks give the same α")
    strength = min(ours[row, row % 4] / theirs[row, row % 4] for row in range(8))
    require(strength >= 0.99, f"every tuned attack reaches 99% of ByzFL's α; one reaches {strength:.1%}")
    return f"plain rows agree; tuned attacks reach at least {strength:.1%} of ByzFL's α"


def compare(honest, runs=3):
    peers = {}
    if installed("byzfl"):
        print(f"Payoff matrix: {check(honest)}.")
        peers = {path: partial(peer_matrix, rows, peer_rules()) for path, rows in paths(honest).items()}
    work, floor = f"10 × 4 payoff matrix, d = {honest.shape[1]:,}", seconds(lambda: honest @ honest.T)
    return comparison(
        work, partial(our_matrix, honest), peers, 400 if honest.is_cpu else 200, floor, honest.device, runs
    )


if __name__ == "__main__":
    print_table("Payoff matrix", [compare(lenet5_updates("cpu"))])
