import json
import pickle
import subprocess

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from torch import nn

from byzgame.study import load_run

LOCAL_ONLY = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# Every round is a task that travels with its checkpoint, so the study has few: 8 payoff cells and 10 runs.
STUDY = """
seeds = 2
rules = ["median", "multi_krum"]
attacks = ["gaussian", "she(median)"]
model.name = "mlp(hidden=[8])"
federation = { clients = 12, byzantine = 2, sampled = 9 }
training = { rounds = 4, evaluations = 2, checkpoint_seconds = 0 }
payoff = { rounds = 2, best_responses = 0 }
feedback = { attacks = ["mimic"], mixes = [] }
"""
CELLS = 18


@pytest.fixture
def tiny_file(tmp_path):
    """What `start_tiny` runs here."""
    (tmp_path / "tiny.toml").write_text(STUDY)
    return tmp_path / "tiny.toml"


@pytest.fixture
def scheduler(spawn, wait_until, tmp_path):
    file = tmp_path / "scheduler.json"
    command = ("-m", "distributed.cli.dask_scheduler", "--port", 0, "--scheduler-file", file)
    process = spawn(*command, *LOCAL_ONLY, stderr=subprocess.DEVNULL)
    wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
    return process, json.loads(file.read_text())["address"]


@pytest.fixture
def start_worker(spawn, scheduler, tmp_path, monkeypatch):
    # Dask's profiler would sample the worker's stack a hundred times a second.
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
    command = ("-m", "distributed.cli.dask_worker", scheduler[1], "--nthreads", 1, "--no-nanny")
    return lambda: spawn(*command, *LOCAL_ONLY, "--local-directory", tmp_path, stderr=subprocess.DEVNULL)


def test_a_cluster_that_loses_a_worker_gives_the_complete_equal_result(
    scheduler, start_worker, start_tiny, wait_for_cells, tiny_file, compute, own_study, notebook, tmp_path
):
    (head, address), folder = scheduler, tmp_path / "run"
    first, second = start_worker(), start_worker()
    with Client(address) as client:
        client.wait_for_workers(2, timeout=120)
    for process in (head, first, second):
        assert {link.laddr.ip for link in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    study = start_tiny(folder, "--scheduler", address)
    wait_for_cells(study, folder, 9)
    first.kill()
    assert len(list(folder.glob("cells/*/*.json"))) < CELLS
    assert study.wait(timeout=240) == 0, study.communicate()
    assert len(list(folder.glob("cells/*/*.json"))) == CELLS
    expected, found = compute(tiny_file, out=tmp_path / "local"), load_run(folder)
    for table in ("payoff", "curves", "trainings", "failures"):
        pd.testing.assert_frame_equal(getattr(found, table), getattr(expected, table), check_exact=True)
    assert json.loads((folder / "summary.json").read_text()) == expected.summary
    # The worker that is left has never seen these functions, and must not keep them past an edit.
    found = []
    for edit in ("SCALE = 2", "SCALE = 50"):
        notebook(edit)
        found.append(compute(own_study, out=tmp_path / "own", workers=None, scheduler=address))
    here = compute(own_study, out=tmp_path / "here")
    assert found[1].failures.empty
    assert found[1].payoff.equals(here.payoff)
    assert found[1].curves.equals(here.curves)
    assert not found[0].payoff.equals(here.payoff)


def test_a_lost_scheduler_ends_in_a_message(
    scheduler, start_worker, start_tiny, wait_for_cells, tmp_path, monkeypatch
):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    (head, address), folder = scheduler, tmp_path / "run"
    study = start_tiny(folder, "--scheduler", address)
    assert "no workers" in study.stderr.readline()
    start_worker()
    wait_for_cells(study, folder, 1)
    head.kill()
    _, err = study.communicate(timeout=120)
    assert study.returncode == 1
    assert "the same command resumes" in err
    assert "Traceback" not in err, err


def test_a_users_model_travels_once_and_not_with_each_task(compute, listed_only, tmp_path, monkeypatch):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 500), nn.ReLU(), nn.Linear(500, 10))
    study, sizes, submit = listed_only | {"seeds": 3, "training": {"rounds": 1}}, [], Client.submit

    def watch(client, function, *arguments, **options):
        sizes.append(len(pickle.dumps(arguments)))
        return submit(client, function, *arguments, **options)

    monkeypatch.setattr(Client, "submit", watch)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **local
    ) as cluster:
        run = compute(study, model=model, train=False, workers=None, scheduler=cluster.scheduler_address)
    assert run.alpha().equals(compute(study, model=model, train=False, out=tmp_path / "here").alpha())
    # The data and the model are large. Three tasks and the question about the device are not.
    assert sorted(size > 20_000 for size in sizes) == [False] * 4 + [True] * 2
