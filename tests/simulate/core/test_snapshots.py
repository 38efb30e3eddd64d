"""A function in memory is known by all that it uses, and by nothing else."""

import importlib
import pickle
import subprocess
import sys

import pytest

from byzgame.simulate.core.in_memory.snapshot import Snapshot

# Each has a rule that gives N, by another way of reaching it.
CELLS = {
    "body": "def rule(): return N",
    "default": "def rule(x=N): return x",
    "keyword": "def rule(*, x=N): return x",
    "global": "X = N\ndef rule(): return X",
    "comprehension": "X = N\ndef rule(): return [X for _ in 'a'][0]",
    "helper": "X = N\ndef deep(): return X\ndef helper(): return deep()\ndef rule(): return helper()",
    "recursion": "def rule(k=2): return other(k)\ndef other(k): return rule(k - 1) if k else N",
    "closure": "def make(x): return lambda: x\nrule = make(N)",
    "partial": "from functools import partial\nrule = partial(lambda x: x, x=N)",
    "attribute": "def rule(): return rule.x\nrule.x = N",
    "dict": "X = {'a': [0, {N, }]}\ndef rule(): return min(X['a'][1])",
    "tensor": "import torch\nX = torch.zeros(5000)\nX[2500] = N\ndef rule(): return X.sum().item()",
    "array": "import numpy as np\nX = np.zeros((99, 99))\nX[50, 50] = N\ndef rule(): return X.sum()",
    "frame": "import pandas as pd\nX = pd.DataFrame({'a': ['x'], 'b': [N]})\ndef rule(): return X['b'][0]",
    "layer": "import torch\nX = torch.nn.PReLU(init=N)\ndef rule(): return -X(-torch.ones(1)).item()",
    "object": "class R:\n def __call__(self): return self.x\nrule = R()\nrule.x = N",
    "slots": "class R:\n __slots__ = ('x',)\n def __call__(self): return self.x\nrule = R()\nrule.x = N",
    "base": "class B:\n @property\n def x(s): return N\nclass R(B):\n def go(s): return s.x\nrule = R().go",
    "dataclass": "import dataclasses as d\n@d.dataclass\nclass C:\n x: int = N\ndef rule(): return C().x",
    "enum": "import enum\nclass E(enum.Enum):\n A = N\ndef rule(): return E.A.value",
    "cached": "import functools\n@functools.cache\ndef x(): return N\ndef rule(): return x()",
    "decorated": "import torch\n@torch.no_grad()\ndef rule(): return N",
    "installed": "from torch import ceil, floor\nimport torch\ng = [floor, ceil][N - 1]\n"
    "def rule(): return g(torch.tensor(1.5)).item()",
    "singleton": "from scipy.stats import norm\ndef rule(): return 2 * N * norm.cdf(0)",
}


def taken(cell, before=""):
    variables = {"__name__": "__main__"}
    exec(before + cell, variables)
    return Snapshot.of(variables["rule"], "rule", "rule")


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_an_edit_changes_the_hash_and_running_the_cell_again_does_not(cell):
    first, edited = taken(cell.replace("N", "1")), taken(cell.replace("N", "2"))
    again = taken(
        cell.replace("N", "1"), before="\n\n# Other lines.\nunused = sum = None\ndel sum\nitem = 3\n"
    )
    assert first.digest == again.digest != edited.digest
    sent = [pickle.loads(pickle.dumps(each)) for each in (first, edited)]
    assert [each.get()[0]() for each in sent] == [1, 2]
    assert [each.fault() for each in sent] == [None, None]


def test_the_hash_is_the_same_in_another_process():
    cell = (
        "import torch\nX = {'a', 'b', 'c', 'd'}\nclass R:\n def __call__(s): return X, torch.sort\nrule = R()"
    )
    code = f"{cell}\nfrom {Snapshot.__module__} import Snapshot\nprint(Snapshot.of(rule, '', '').digest)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == taken(cell).digest


def test_loading_the_copy_leaves_the_users_class_alone():
    variables = {"__name__": "__main__"}
    exec("X = 1\nclass R:\n def __call__(self): return X\nrule = R()", variables)
    copy = Snapshot.of(variables["rule"], "rule", "rule").get()[0]
    variables["X"] = 2
    assert (variables["rule"](), copy()) == (2, 1)


def test_a_module_beside_the_notebook_travels_and_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "beside.py").write_text("X = 1\ndef get(): return X")
    importlib.invalidate_caches()
    cell = "import beside\ndef rule(): return beside.get()"
    first = taken(cell)
    sys.modules["beside"].X = 2
    second = taken(cell)
    with pytest.raises(ValueError, match="imports beside, which is not installed, as it runs"):
        taken("def rule():\n import beside\n return beside.get()")
    del sys.modules["beside"]
    (tmp_path / "beside.py").unlink()
    assert first.digest != second.digest
    assert [each.get()[0]() for each in (first, second)] == [1, 2]


def test_what_the_hash_cannot_see_the_copy_cannot_reach():
    with pytest.raises(KeyError):
        taken("X = 1\ndef rule(): return globals()['X']").get()[0]()


def test_a_variable_that_cannot_be_copied_is_named():
    with pytest.raises(ValueError, match="copy of the rule rule: it uses lock, which cannot be copied"):
        taken("import threading\nlock = threading.Lock()\ndef rule(): return lock")


def test_a_copy_that_changed_itself_is_named_and_thrown_away():
    snapshot = taken("seen = []\ndef rule():\n seen.append(1)\n return len(seen)")
    assert snapshot.get()[0]() == 1
    assert "changes seen as it runs" in snapshot.fault()
    assert snapshot.get()[0]() == 1
