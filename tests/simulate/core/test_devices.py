"""What byzgame asks of a GPU. torch keeps its CUDA settings even where there is no card."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

from byzgame.simulate import Server, aggregate, craft, estimate_payoff
from byzgame.simulate.core.devices import resolve_device
from byzgame.simulate.core.repeatable import repeatable
from byzgame.simulate.models.network import Network

CARD = torch.device("cuda")
USERS_SETTINGS = """
import os, torch
from byzgame.simulate.core.repeatable import repeatable

b = torch.backends
on_card = "b.cuda.matmul", "b.cudnn.conv", "b.cudnn.rnn"
names = [f"{each}.fp32_precision" for each in on_card]
names += ["b.cuda.matmul.allow_tf32", "b.cudnn.allow_tf32", "b.cudnn.benchmark", "b.cudnn.deterministic"]
names += ["torch.get_deterministic_debug_mode()", "'CUBLAS_WORKSPACE_CONFIG' in os.environ"]
names += ["torch.get_float32_matmul_precision()", "b.mkldnn.matmul.fp32_precision"]
names += ["torch.utils.deterministic.fill_uninitialized_memory", "os.getenv('CUBLAS_WORKSPACE_CONFIG')"]

def read(name):
    try:
        return eval(name)
    except RuntimeError:
        return "refused"

for choice in [
    "pass",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'none'; b.cudnn.conv.fp32_precision = 'ieee'; b.cuda.matmul.fp32_precision = 'tf32'",
    "b.cudnn.allow_tf32 = False; b.cuda.matmul.allow_tf32 = b.cudnn.benchmark = True",
    "torch.set_float32_matmul_precision('medium'); torch.set_deterministic_debug_mode('error')",
    "os.environ['CUBLAS_WORKSPACE_CONFIG'] = ':16:8'",
]:
    exec(choice)
    before = list(map(read, names))
    try:
        with repeatable(torch.device("cuda")):
            inside = list(map(read, names[:9]))
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert inside == ["ieee"] * 3 + [False] * 3 + [True, 1, True], (choice, inside)
    assert list(map(read, names)) == before, (choice, before, list(map(read, names)))
"""


def test_a_card_computes_without_tf32_and_the_user_gets_every_setting_back():
    env = {key: value for key, value in os.environ.items() if key != "CUBLAS_WORKSPACE_CONFIG"}
    subprocess.run([sys.executable, "-c", USERS_SETTINGS], check=True, env=env)


def test_an_operation_with_no_deterministic_form_runs_and_is_named():
    def work():
        warnings.warn("something else", stacklevel=1)
        return torch.zeros(2).put_(torch.tensor([1]), torch.ones(1)).tolist()

    for device, expected in ((CARD, {"put_"}), (torch.device("cpu"), set())):
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always")
            with repeatable(device) as named:
                assert work() == [0, 1]
        assert (named, [str(each.message) for each in shown]) == (expected, ["something else"])


def test_a_pass_without_cudnn_leaves_its_other_flags_alone():
    seen, cudnn, inputs = [], torch.backends.cudnn, torch.zeros(2, 3)
    network = Network(nn.Sequential(nn.Linear(3, 2), nn.Tanh()), torch.device("cpu"), inputs)
    network.module.register_forward_hook(
        lambda *_: seen.append((cudnn.enabled, cudnn.allow_tf32, cudnn.deterministic))
    )
    with repeatable(CARD):
        network.differentiable_outputs(network.initial, inputs, {})
    assert (seen, cudnn.enabled) == ([(False, False, True)], True)


class OnMps(torch.Tensor):
    """Acts as a tensor on Apple's GPU does: it refuses float64, and leaves through `cpu`."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
        return result


def test_mps_is_refused_with_the_cause():
    with pytest.raises(ValueError, match=r"no float64.*--device cpu"):
        resolve_device("mps")


def test_mps_tensors_go_through_the_cpu_and_come_back(cloud):
    rows = torch.from_numpy(cloud(9, 20, dtype="float32"))

    def answers(rows):
        layers = [{"weight": row, "count": row[0].long()} for row in rows]
        return [
            aggregate("rfa", rows, f=1),
            aggregate("fltrust", list(rows.half()), root=rows[0]),
            aggregate("median", rows.long()).float(),
            Server("zeno", f=1).aggregate(
                rows, root_loss=lambda step: step.dist(rows[0]), sizes=rows[:, 0].abs()
            ),
            craft("she(krum)", rows, h=2),
            *aggregate("krum", layers, f=1).values(),
            craft("alie", layers, h=2)[0]["weight"],
        ]

    for found, expected in zip(answers(rows.as_subclass(OnMps)), answers(rows), strict=True):
        assert (type(found), found.dtype) == (OnMps, expected.dtype)
        assert torch.equal(found.cpu(), expected)
    found, expected = (
        estimate_payoff([each], rules=["krum"], attacks=["alie"], h=2).alpha
        for each in (rows.as_subclass(OnMps), rows)
    )
    assert found.equals(expected)
