"""The memory that `--dry-run` promises, beside the peak of the study in a process of its own."""

import json
import subprocess
import sys
import tempfile

from measure import highest_resident_bytes, megabytes, print_table, require, verdict

from byzgame.study import run_study
from byzgame.study.planning.memory import worker_memory
from byzgame.study.planning.prepare import prepare

SHARED = {"seeds": 1, "training": {"rounds": 2}, "payoff": {"rounds": 1, "best_responses": 0}}
CROWD = {"federation": {"clients": 1000, "byzantine": 100}, "model": {"name": "mlp(hidden=[13])"}}
STUDIES = {
    "the default matrix, 200 sampled of 1,000 clients, `mlp`": {
        "data": {"name": "fashion-mnist", "split": "dirichlet(0.5)"},
        "federation": {"clients": 1000, "byzantine": 100, "sampled": 200},
    },
    **{
        f"`she({rule})`, 1,000 clients, d = 985": CROWD | {"rules": [rule], "attacks": [f"she({rule})"]}
        for rule in ("krum", "nnm(trmean)")
    },
}
MOST_BELOW = 0.25


def estimate_and_peak(study):
    with tempfile.TemporaryDirectory() as folder:
        run = run_study(study, out=folder, workers=1, device="cpu", train=False, report=False)
        require(run.failures.empty, "every cell was measured")
        return worker_memory(*prepare(study, folder, False, None).plans), highest_resident_bytes()


def rows():
    for name in STUDIES:
        estimate, peak = json.loads(subprocess.check_output([sys.executable, __file__, name]))
        target = verdict(f"at most {MOST_BELOW:.0%} below", estimate >= (1 - MOST_BELOW) * peak)
        yield {"study": name, "estimate": megabytes(estimate), "peak": megabytes(peak), "target": target}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(estimate_and_peak(SHARED | STUDIES[sys.argv[1]])))
    else:
        print_table("Estimated memory", list(rows()))
