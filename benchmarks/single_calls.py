"""One call of a rule on 40 updates of a million coordinates, the check for NaN and infinity included."""

from functools import partial

from measure import comparison, ms, print_table, require, seconds
from peers import byzfl, installed, paths
from workloads import H, N, random_updates

from byzgame.simulate import aggregate

# ByzFL's Krum score counts one more neighbour than the default here.
KRUM, MULTI_KRUM = (f"{name}(neighbours={N - H - 1})" for name in ("krum", "multi_krum"))


def byzfl_rules():
    """For each of our rules: the target ratio, and ByzFL's rule."""
    rules = byzfl("aggregators")
    return {
        "median": (40, rules.Median()),
        "meamed": (15, rules.Meamed(H)),
        "nnm(trmean)": (15, lambda rows: rules.TrMean(H)(rules.NNM(H)(rows))),
        "trmean": (10, rules.TrMean(H)),
        KRUM: (5, rules.Krum(H)),
        MULTI_KRUM: (5, rules.MultiKrum(H)),
        "rfa": (5, rules.GeometricMedian()),
    }


def byzpy_rules():
    """Its medians take the lower of the middle two values, so median and meamed are not the same rules."""
    if not installed("byzpy"):
        return {}
    from byzpy.aggregators import coordinate_wise, geometric_wise
    from byzpy.pre_aggregators import NearestNeighborMixing

    trmean = coordinate_wise.CoordinateWiseTrimmedMean(H).aggregate
    return {
        "nnm(trmean)": lambda rows: trmean(NearestNeighborMixing(H).pre_aggregate(rows)),
        "trmean": trmean,
        KRUM: geometric_wise.Krum(H).aggregate,
        MULTI_KRUM: geometric_wise.MultiKrum(H, N - H).aggregate,
        "rfa": geometric_wise.GeometricMedian().aggregate,
    }


def agree(ours, theirs):
    """In all but a few coordinates: where two values tie in float32, meamed may keep either."""
    return ((ours - theirs).abs() > 1e-3).float().mean() < 1e-4


def compare(device, d=1_000_000):
    rows = random_updates(N, d, device)
    read, product = seconds(rows.sum), seconds(lambda: rows @ rows.T)
    converged, others = byzfl("aggregators").GeometricMedian(nu=1e-9, T=12), byzpy_rules()
    for name, (target, rule) in byzfl_rules().items():
        ours = aggregate(name, rows, f=H)
        require(agree(ours, (converged if name == "rfa" else rule)(rows)), f"{name} agrees with ByzFL")
        peers = {path: partial(rule, same) for path, same in paths(rows).items()}
        floor = read if name in ("median", "meamed", "trmean") else product
        work = f"{name.partition('(neighbours')[0]}, d = {d:,}"
        row = comparison(work, partial(aggregate, name, rows, f=H), peers, target, floor, device, runs=2)
        if name in others:
            require(agree(ours, others[name](list(rows))), f"{name} agrees with byzpy")
            row["byzpy"] = ms(seconds(partial(others[name], list(rows)), least=2))
        yield row


if __name__ == "__main__":
    print_table("One call", list(compare("cpu")))
