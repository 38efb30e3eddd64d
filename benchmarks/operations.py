"""The tensor operations of a whole round in lockstep. On a GPU each is a launch that the host pays for."""

from gpu_code import gpu_code_on_the_cpu
from measure import print_table, verdict
from torch.utils._python_dispatch import TorchDispatchMode

from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.lockstep import step_together
from byzgame.simulate.training.run import Training
from byzgame.simulate.training.setting import Setting
from byzgame.study.planning.plan import default_rules

RUNS, FEW_SEEDS, TARGET = 32, 4, 30
# A planner renews its plan every third round here, so these rounds hold their share of plans.
ROUNDS = 3
SETTING = Setting(model="mlp(hidden=[32])", split="dirichlet(0.5)", clients=20, byzantine=2, f=2)


class Operations(TorchDispatchMode):
    """Views are left out, since they launch nothing."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **kwargs or {})


def for_each_run(federations, pairs):
    runs = [Training(each, *pair, evaluate=False) for pair in pairs for each in federations]
    step_together(runs)
    with Operations() as operations:
        for _ in range(ROUNDS):
            step_together(runs)
    return operations.count / ROUNDS / len(runs)


def rows():
    digits, found = load_dataset("digits"), []
    with gpu_code_on_the_cpu():
        federations = [Federation(digits, SETTING, seed) for seed in range(RUNS)]
        for rule in [*map(str, default_rules(SETTING.n, SETTING.f)), "deskew(history_filter)"]:
            for attack in ("she", "lookahead"):
                pair = (rule, f"{attack}({rule})")
                stacked = for_each_run(federations, [pair])
                found.append(
                    {
                        "rule": f"`{rule}`",
                        "attack": f"`{attack}`",
                        "one run": f"{for_each_run(federations[:1], [pair]):,.0f}",
                        f"{FEW_SEEDS} seeds": f"{for_each_run(federations[:FEW_SEEDS], [pair]):,.0f}",
                        f"{RUNS} seeds": f"{stacked:.0f}",
                        "target": verdict(f"under {TARGET}", stacked < TARGET),
                    }
                )
    return found


if __name__ == "__main__":
    print_table("Tensor operations for each run and round", rows())
