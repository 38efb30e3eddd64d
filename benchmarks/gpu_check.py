"""Compare a GPU's results with the CPU's, then time it beside ByzFL on the same card.

It needs no installation and no network: only torch, NumPy, SciPy, Numba, pandas, pyarrow, Pillow and
cloudpickle. `--rehearse` runs the comparison with no card, giving the GPU's code to the CPU.
"""

import argparse
import importlib.util
import sys
import types
from dataclasses import MISSING, fields
from pathlib import Path

if importlib.util.find_spec("byzgame") is None:
    sys.modules["byzgame"] = types.ModuleType("byzgame")
    sys.modules["byzgame"].__path__ = [str(Path(__file__).resolve().parents[1])]

import payoff_matrix
import planning_round
import single_calls
import torch
import training_round
from gpu_code import gpu_code_on_the_cpu
from measure import print_table, require
from peers import installed
from workloads import VGG11_SIZE, H, N, federation, images, random_updates

from byzgame.simulate import Rule, aggregate, estimate_payoff
from byzgame.simulate.core.repeatable import repeatable
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.lockstep import step_together
from byzgame.simulate.training.run import Training
from byzgame.simulate.training.setting import Setting

# Each device has its own random numbers, and min_max ends on a tie that rounding settles.
MATRIX_RULES = ["multi_krum", "median", "bulyan", "rfa", "nnm(trmean)", "ls(median, radius='median')"]
MATRIX_ATTACKS = ["alie(z=1.5)", "ipm(epsilon=2)", "mimic", "min_sum", "nan", "fang(multi_krum)"]
STACKED_PAIRS = [
    ("median", "she(median)"),
    ("multi_krum", "she(multi_krum)"),
    ("trmean", "lookahead(trmean)"),
    ("deskew(mean)", "ipm"),
]


def rule_outputs(device):
    rows, found = random_updates(20, 3000, "cpu").to(device), {}
    for name, member in Rule.registry.items():
        wraps = any(field.default is MISSING for field in fields(member))
        rule, root = f"{name}(median)" if wraps else name, rows[:3].mean(0)
        found[rule] = aggregate(rule, rows, f=3, seed=0, root=root, root_loss=root.dist, class_roots=rows[:3])
    return found


def payoff_columns(device):
    rows = random_updates(20, 3000, "cpu").to(device)
    attacks = [*MATRIX_ATTACKS, *(f"she({rule})" for rule in MATRIX_RULES)]
    alpha = estimate_payoff([rows], attacks=attacks, rules=MATRIX_RULES, h=3).alpha
    return {f"α of {rule}": torch.tensor(alpha[rule].to_numpy()) for rule in MATRIX_RULES}


def training_steps(device):
    """How far two rounds in lockstep move each model."""
    found = {}
    for model in ("mlp", "lenet5"):
        trial = federation(model, device)
        runs = [Training(trial, "trmean", attack, evaluate=False) for attack in ("alie(z=1.5)", "label_flip")]
        for _ in range(2):
            step_together(runs)
        found[f"training {model}"] = torch.stack([run.parameters for run in runs]) - trial.network.initial
    return found


def stacked_steps(device):
    """How far a round moves each model, when three seeds share one pass of attack and rule."""
    setting = Setting(model="mlp(hidden=[8])", split="dirichlet(0.5)", clients=11, byzantine=2, f=2, rounds=9)
    trials, found = [Federation(images(), setting, seed, device) for seed in range(3)], {}
    for rule, attack in STACKED_PAIRS:
        runs = [Training(trial, rule, attack, evaluate=False) for trial in trials]
        step_together(runs)
        moves = [run.parameters - run.federation.network.initial for run in runs]
        found[f"{rule} under {attack}"] = torch.stack(moves)
    return found


# The relative error that each kind of work may have. Kernels sum in float64 on every device, so a rule's
# output differs only by rounding. A search may settle on a neighbouring step, and a ReLU may flip.
TOLERANCES = {rule_outputs: 1e-4, payoff_columns: 0.005, training_steps: 0.02, stacked_steps: 0.02}


def on_the_gpu(work, rehearse):
    """Under the settings that a study's workers use."""
    with gpu_code_on_the_cpu() if rehearse else repeatable(torch.device("cuda")):
        return work("cpu" if rehearse else "cuda")


def repeat(work, rehearse):
    first, second = on_the_gpu(work, rehearse), on_the_gpu(work, rehearse)
    changed = [name for name in first if not torch.equal(first[name], second[name])]
    require(not changed, f"{', '.join(changed)} should repeat bit for bit")
    print(f"\nThe {work.__name__.replace('_', ' ')} repeat bit for bit.")


def compare(work, expected, rehearse):
    """Print how far the GPU's results are from the CPU's, and stop at any that is too far or is NaN."""
    found = on_the_gpu(work, rehearse)
    errors = {name: float((found[name].cpu() - each).norm() / each.norm()) for name, each in expected.items()}
    rows = [{"work": name, "relative error": f"{error:.0e}"} for name, error in errors.items()]
    print_table(f"Against the CPU: {work.__name__.replace('_', ' ')}", rows)
    wrong = [name for name, error in errors.items() if not error <= TOLERANCES[work]]
    require(not wrong, f"{', '.join(wrong)} should be within {TOLERANCES[work]} of the CPU's")


def benchmark():
    rows = [payoff_matrix.compare(random_updates(N - H, VGG11_SIZE, "cuda"), runs=1)]
    rows.append(training_round.compare_grid("cuda"))
    if installed("byzfl"):
        rows += [*single_calls.compare("cuda"), *training_round.compare("cuda")]
    print_table(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", rows)
    print_table("Planning ahead", list(planning_round.rows("cuda")))
    print_table("Stacked runs", [training_round.stacking_gain("cuda")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    if not rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. --rehearse runs the comparison on the CPU.")
    for work in TOLERANCES:
        compare(work, work("cpu"), rehearse)
    for work in (training_steps, stacked_steps):
        repeat(work, rehearse)
    if not rehearse:
        benchmark()
