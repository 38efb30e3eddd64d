"""A LeNet5 round under `lookahead`, beside one under `she`."""

from measure import ms, print_table, seconds, verdict
from workloads import federation

from byzgame.simulate.attacks.lookahead import rounds_between_plans
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.horizon import default_horizon

TARGET = 4


def round_time(trial, rule, attack):
    """Only some rounds renew the plan, so whole cycles from one plan to the next are timed."""
    run = Training(trial, rule, attack, evaluate=False)
    cycle = rounds_between_plans(default_horizon(trial.setting))
    return seconds(lambda: [run.step() for _ in range(cycle)]) / cycle


def rows(device="cpu"):
    trial = federation("lenet5", device)
    for rule in ("trmean", "multi_krum", "ls(median, radius='median')"):
        she, lookahead = (round_time(trial, rule, f"{attack}({rule})") for attack in ("she", "lookahead"))
        yield {
            "work": f"a LeNet5 round of `{rule}` under `lookahead`",
            "measured": f"{ms(lookahead)}, or {lookahead / she:.1f}× a round under `she`",
            "target": verdict(f"at most {TARGET}×", lookahead <= TARGET * she),
        }


if __name__ == "__main__":
    print_table("Planning ahead", list(rows()))
