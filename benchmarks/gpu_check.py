"""Compare a GPU's results with the CPU's, time it beside ByzFL on the same card, and run the demo there.

It needs no installation and no network: only torch, NumPy, SciPy, Numba, pandas, pyarrow, Pillow and
cloudpickle. The demo needs byzgame's other dependencies too. `--rehearse` runs the comparison with no card,
giving the GPU's code to the CPU.
"""

import argparse
import gc
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import types
from dataclasses import MISSING, fields, replace
from pathlib import Path

if importlib.util.find_spec("byzgame") is None:
    sys.modules["byzgame"] = types.ModuleType("byzgame")
    sys.modules["byzgame"].__path__ = [str(Path(__file__).resolve().parents[1])]

import meta_rounds
import payoff_matrix
import single_calls
import torch
import training_round
from gpu_code import gpu_code_on_the_cpu
from measure import megabytes, peak_bytes, print_table, require
from peers import installed
from workloads import VGG11_SIZE, H, N, federation, random_updates

from byzgame.simulate import Rule, aggregate, estimate_payoff
from byzgame.simulate.core.repeatable import repeatable
from byzgame.simulate.engine.replay import TORCH_CAN_RECORD
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation

# Each device has its own random numbers, and min_max ends on a tie that rounding settles.
MATRIX_RULES = ["multi_krum", "median", "bulyan", "rfa", "nnm(trmean)", "ls(median, radius='median')"]
MATRIX_ATTACKS = ["alie(z=1.5)", "ipm(epsilon=2)", "mimic", "min_sum", "nan", "fang(multi_krum)"]
BATCHED_PAIRS = [
    ("median", "she(median)"),
    ("multi_krum", "she(multi_krum)"),
    ("trmean", "lookahead(trmean, horizon=2)"),
    ("deskew(history_filter)", "ipm"),
]
# The check fails, and says where it had got to, if it has not ended within this time.
SECONDS = 450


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


def moves(runs, rounds=3):
    """A batch's first round is played as it stands, its second is recorded, and its third only replayed."""
    for _ in range(rounds):
        Training.step_together(runs)
    return torch.stack([run.parameters - run.federation.network.initial for run in runs])


def training_steps(device):
    found = {}
    for model in ("mlp", "lenet5"):
        trial = federation(model, device)
        found[f"training {model}"] = moves([Training(trial, "trmean", "alie(z=1.5)", evaluate=False)])
    return found


def batched_steps(device):
    """Seeds that share a batch, with sampling, local steps, BatchNorm and dropout."""
    setting, found = replace(meta_rounds.AWKWARD, learning_rate=0.01), {}
    images = meta_rounds.noise_images((1, 4, 4))
    trials = [Federation(images, setting, seed, device) for seed in range(2)]
    for rule, attack in BATCHED_PAIRS:
        runs = [Training(trial, rule, attack, evaluate=False) for trial in trials]
        found[f"{rule} under {attack}"] = moves(runs)
    return found


# The relative error that each kind of work may have. Kernels sum in float64 on every device, so a rule's
# output differs only by rounding. A search may settle on a neighbouring step, and a ReLU may flip.
TOLERANCES = {rule_outputs: 1e-4, payoff_columns: 0.005, training_steps: 0.02, batched_steps: 0.02}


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


def throughput(_):
    with repeatable(torch.device("cuda")):
        print_table("LeNet5 with 40 clients", list(training_round.throughput("cuda")))


def beside_byzfl(_):
    rows = [payoff_matrix.compare(random_updates(N - H, VGG11_SIZE // 10, "cuda"), runs=1)]
    rows.append(training_round.compare_batch("cuda"))
    if installed("byzfl"):
        rows += [*single_calls.compare("cuda"), *training_round.compare("cuda")]
    print_table("Beside ByzFL", rows)


def large_model(_):
    def rounds():
        trial = Federation(meta_rounds.noise_images((3, 32, 32)), meta_rounds.LARGE, 0, "cuda")
        moves([Training(trial, "trmean", "she(trmean)", evaluate=False)])

    peak = peak_bytes(rounds, "cuda")
    print(f"\nVGG11 with 40 sampled clients held {megabytes(peak)} at most.")
    require(peak < meta_rounds.CARD, "VGG11 fits in 16 GB")


def demo(seconds_left):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "byzgame").symlink_to(Path(__file__).resolve().parents[1])
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        python, options = [sys.executable, "-c"], {"cwd": folder, "env": os.environ | {"PYTHONPATH": path}}
        if subprocess.run([*python, "import byzgame.study.cli"], **options).returncode:
            raise SystemExit("The demo needs byzgame's other dependencies. Run: pip install .")
        command = [*python, "from byzgame.study.cli import main; main()", "run", "--out", "demo"]
        start = time.monotonic()
        subprocess.run([*command, "--device", "cuda:0"], check=True, timeout=seconds_left, **options)
        print(f"\nThe demo took {time.monotonic() - start:.0f} s.")


def benchmark(deadline):
    print(f"\n# {torch.cuda.get_device_name()}, torch {torch.__version__}")
    if not TORCH_CAN_RECORD:
        print("This PyTorch is too old to record a round, so training is slower than it need be.")
    for work in (throughput, large_model, beside_byzfl, demo):
        require(deadline > time.monotonic(), f"there is time left for: {work.__name__.replace('_', ' ')}")
        work(deadline - time.monotonic())
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse, deadline = parser.parse_args().rehearse, time.monotonic() + SECONDS
    if not rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. --rehearse runs the comparison on the CPU.")
    for work in TOLERANCES:
        compare(work, work("cpu"), rehearse)
    for work in (training_steps, batched_steps):
        repeat(work, rehearse)
    if not rehearse:
        benchmark(deadline)
