"""Whatever has happened to a file, its reader gives a result or a refusal in our own words."""

import gzip
import io
import json
import struct
import zipfile
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from PIL import Image

from byzgame.simulate.core.source_file import Plugin
from byzgame.study.io.payoff_table import read_payoff_table, read_per_name
from byzgame.study.io.strategy import read_strategy
from byzgame.study.io.update_files import open_recording
from byzgame.study.planning.data_source import load_data
from byzgame.study.planning.study_file import DataTable, parse_study, read_study_file

MUTANTS = 40
PIECES = [
    *(bytes([byte]) for byte in b"\"',;\t|&\n\r\0{}[]()\\%.-e9\xff\xc3"),
    *(b"1e999", b"9" * 30, b"null", b"true", b"[]", b"{}", b"nan", b"-1", b"\xff" * 4, b"\0" * 4),
]
GAME = pd.DataFrame({"attack": ["none", "fang"], "krum": [4.5, 3], "médiane": ["1,5 %", "2 ± 1"]})
ROWS = pd.DataFrame({"x": np.arange(12) * 1.5, "day": ["15.02.2024", "1.3.2024 9:30"] * 6})
ROWS = ROWS.assign(town=["a", "b, c", "d"] * 4, label=["high", "low"] * 6)
ROUNDS = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def idx(*shape):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(range(np.prod(shape)))


def pictures():
    image = {"bytes": written(Image.new("L", (2, 2)).save, "PNG"), "path": "a.png"}
    about = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    table = pa.table({"image": [image] * 10, "label": [0, 1] * 5}, metadata={"huggingface": about})
    return written(lambda file: pq.write_table(table, file, compression="none", store_schema=True))


def payoffs(path):
    read_payoff_table(path).direction(None)


def samples(path, name=None):
    assert load_data(DataTable(name=name, path=str(path)), path, None).standardised


def folder(name, others):
    def read(path):
        for file, content in others.items():
            path.with_name(file).write_bytes(content)
        samples(path.parent, name)

    return read


def readers():
    """Each file's sound content, and its reader."""
    mnist = {"train-labels-idx1-ubyte": idx(4), "t10k-images-idx3-ubyte": idx(2, 2, 2)}
    mnist = folder("mnist", mnist | {"t10k-labels-idx1-ubyte": idx(2)})
    long = GAME.melt("attack", var_name="rule").assign(seed=0)
    return {
        "wide.csv": (GAME.to_csv(sep=";").encode(), payoffs),
        "long.tsv": (long.to_csv(sep="\t").encode("utf-16"), payoffs),
        "game.md": (b"| attack | a | b |\n|--|--|--|\n| x | 1 | **2** |\n", payoffs),
        "game.tex": (rb"\begin{tabular}{lr} & \multicolumn{1}{c}{a} \\ x & $1 \pm 2$ \end{tabular}", payoffs),
        "records.json": (long.to_json(orient="records").encode(), payoffs),
        "split.json": (GAME.set_index("attack").to_json(orient="split").encode(), payoffs),
        "game.xlsx": (written(GAME.to_excel), payoffs),
        "game.parquet": (GAME.set_index("attack").to_parquet(compression=None), payoffs),
        "times.csv": (b"rule,ms\na,1\nb,2.5\n", lambda path: read_per_name(path, ["a", "b"])),
        "rows.csv": (ROWS.to_csv(index=False).encode(), samples),
        "rows.xlsx": (written(ROWS.to_excel), samples),
        "rows.parquet": (ROWS.to_parquet(compression=None), samples),
        "pictures.parquet": (pictures(), samples),
        "rows.npz": (written(np.savez, x=ROUNDS.reshape(12, 2), y=np.arange(12) % 2), samples),
        "train-images-idx3-ubyte": (idx(4, 2, 2), mnist),
        "train-images-idx3-ubyte.gz": (gzip.compress(idx(4, 2, 2), mtime=0), mnist),
        "train.bin": (bytes(3074), folder("cifar100", {"test.bin": bytes(3074)})),
        "rounds.npy": (written(np.save, ROUNDS), open_recording),
        "rounds.npz": (written(np.savez_compressed, *ROUNDS), open_recording),
        "rounds.safetensors": (safetensors.numpy.save({"all": ROUNDS}), open_recording),
        "strategy.json": (
            b'{"format": 1, "defense": {"krum": 0.5, "trmean(b=2)": 0.5}, "f": 1}',
            read_strategy,
        ),
        "study.toml": (
            b'seeds = [1, 2]\nrules = ["krum"]\n[data]\ntest_share = 0.2\n[sweep]\nclients = [9]\n',
            lambda path: parse_study(read_study_file(path)),
        ),
        "plugin.py": (
            b"# coding: utf-8\ndef mine(updates):\n    return updates\n",
            lambda path: Plugin.read(path).module(),
        ),
    }


READERS = readers()


def mutated(content, random):
    """Half the time, an archive stays sound and one of its members is damaged."""
    if content.startswith(b"PK") and random.random() < 0.5:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
            victim = random.choice(old.namelist())
            for name in old.namelist():
                new.writestr(name, mutated(old.read(name), random) if name == victim else old.read(name))
        return file.getvalue()
    for _ in range(random.randint(1, 3)):
        at, length = random.randrange(len(content) + 1), random.choice([1, 4, 30, len(content)])
        piece = random.choice([random.choice(PIECES), random.randbytes(1)])
        before, after = content[:at], content[at:]
        changes = [piece + after[len(piece) :]] * 3 + [piece + after, after[length:], after[:length] + after]
        content = before + random.choice(changes)
    return content


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_mutated_file_is_read_or_refused(tmp_path, name):
    content, read = READERS[name]
    (path := tmp_path / name).write_bytes(content)
    read(path)
    refusals = set()
    for seed in range(MUTANTS):
        path.write_bytes(mutated(content, Random(seed)))
        try:
            read(path)
        except ValueError as error:
            refusals.add(type(error))
    # A subclass, such as UnicodeDecodeError or ArrowInvalid, is a library's error that we let through.
    assert refusals == {ValueError}
