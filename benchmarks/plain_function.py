"""What `she` costs against a user's plain function, and how much of its strength the frugal search keeps."""

from functools import partial
from unittest import mock

import torch
from measure import print_table, seconds, verdict
from workloads import H, lenet5_updates

from byzgame.simulate import craft, parse_rule
from byzgame.simulate.attacks import she


def own_median(updates):
    return updates.median(0).values


def own_trimmed_mean(updates, f):
    return updates.sort(0).values[f:-f].mean(0)


def own_multi_krum(updates, f):
    scores = torch.cdist(updates, updates).square().sort(1).values[:, : len(updates) - f - 1].sum(1)
    return updates[scores.argsort()[:-f]].mean(0)


def own_geometric_median(updates):
    centre = updates.mean(0)
    for _ in range(5):
        weights = 1 / (updates - centre).norm(dim=1).clamp(min=1e-9)
        centre = weights @ updates / weights.sum()
    return centre


def row(function, honest):
    rule = parse_rule(function)
    call = partial(function, **({"f": H} if "f" in rule.arguments else {}))
    search = partial(craft, f"she({rule})", honest, h=H)

    def error(forged):
        return float((call(torch.cat([honest, forged])) - honest.mean(0)).square().sum())

    with mock.patch.object(she, "FRUGAL_FROM", torch.inf):
        thorough = search()
    kept = error(search()) / error(thorough)
    calls = seconds(search, least=1) / seconds(partial(call, torch.cat([honest, thorough])))
    return {
        "work": f"`she` against a plain function: {function.__name__.removeprefix('own_').replace('_', ' ')}",
        "measured": f"the time of {calls:.0f} calls, keeping {kept:.1%} of α",
        "target": verdict("40 calls, 95%", calls <= 40 and kept >= 0.95),
    }


def rows():
    functions = (own_median, own_trimmed_mean, own_multi_krum, own_geometric_median)
    return [row(function, lenet5_updates("cpu")) for function in functions]


if __name__ == "__main__":
    print_table("A plain function", rows())
