"""examples/lora, on a tiny encoder and a tiny table, so that no network is needed."""

import copy
import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study import load_model
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

EXAMPLE = tomllib.loads((Path(__file__).parents[2] / "examples/lora/study.toml").read_text("utf-8"))
WORDS = ["a", "film", "plot", "the", "na", ",", '"', ";", "1", "good", "bad"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, random = tmp_path_factory.mktemp("lora"), np.random.default_rng(0)
    vocabulary = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (home / "vocab.txt").write_text("\n".join(vocabulary))
    transformers.BertTokenizer(str(home / "vocab.txt"), model_max_length=32).save_pretrained(home / "Encoder")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.BertConfig(vocab_size=len(vocabulary), pad_token_id=1, **sizes)
        transformers.BertModel(config).save_pretrained(home / "Encoder")
    for name, rows in {"reviews.csv": 120, "test.csv": 40}.items():
        verdicts = np.resize(["good", "bad"], rows)
        texts = [
            " ".join([*random.choice(WORDS[:-2], random.integers(4)), each.upper(), each])
            for each in verdicts
        ]
        texts[:2] = "a film,\nthe plot,\ngood", "NA"
        pd.DataFrame({"text": texts, "verdict": verdicts}).to_csv(home / name, index=False)
    return home


@pytest.fixture
def study(home):
    study = copy.deepcopy(EXAMPLE)
    study["data"] |= {"path": str(home / "reviews.csv"), "test_path": str(home / "test.csv")}
    study["model"]["pretrained"] = str(home / "Encoder")
    study["training"] |= {"rounds": 4, "evaluations": 1, "learning_rate": 0.1}
    study["federation"]["clients"] = 4
    return study | {
        "rules": ["median"],
        "attacks": ["label_flip"],
        "payoff": {"rounds": 1, "best_responses": 0},
    }


def plan_of(study, **data):
    return make_plans(parse_study(study | {"data": study["data"] | data}), Path())[0]


def tokens_of(home, *columns):
    return transformers.AutoTokenizer.from_pretrained(home / "Encoder")(*columns, padding=True).input_ids


def test_the_example_learns_meets_lookahead_and_saves_only_what_it_trained(compute, study, home, tmp_path):
    run = compute(study)
    assert run.failures.empty
    assert run.summary["baseline_accuracy"] > 80
    assert "lookahead(median)" in run.summary["attacks_tried"]
    test = pd.read_csv(home / "test.csv", na_filter=False)
    model = load_model(tmp_path / "run", attack="lookahead(median)")
    guesses = np.array(model.class_names)[model(tokens_of(home, list(test["text"]))).argmax(1)]
    recorded = run.trainings.query("attack == 'lookahead(median)' and seed == 1000000")["test_accuracy"]
    assert (guesses == test["verdict"]).mean() == recorded.item()
    parameters = dict(model.module.named_parameters())
    trained = {name for name in parameters if "lora_" in name or name.startswith("head.")}
    assert len(trained) == 6
    for kept in run.record.points[0].models:
        assert load_file(tmp_path / "run" / kept.file).keys() & parameters.keys() == trained


def test_clients_train_the_adapters_and_share_one_copy_of_the_frozen_weights(study):
    plan = plan_of(study)
    federation, seen = Federation(plan.dataset, plan.setting, 0), set()
    # Rank 4 on the queries and the values of 16 units, and a head for two classes.
    assert federation.parameters == 2 * (2 * 4 * 16) + (16 + 1) * 2
    frozen = federation.network.module.encoder.embeddings.word_embeddings
    frozen.register_forward_pre_hook(lambda layer, _: seen.add((layer.weight.data_ptr(), layer.weight.shape)))
    training = Training(federation, "median", "alie")
    training.step()
    assert seen == {(frozen.weight.data_ptr(), frozen.weight.shape)}
    assert not any("word_embeddings" in name for name in training.checkpoint())


def test_text_is_tokenised_as_written_from_any_kind_of_table(study, home):
    table = pd.read_csv(home / "reviews.csv", na_filter=False)
    expected = tokens_of(home, list(table["text"]))
    table.to_csv(home / "semicolons.csv", sep=";", index=False)
    table.to_excel(home / "reviews.xlsx", index=False)
    unquoted = "".join(f"{' '.join(text.split())}\t{verdict}\n" for text, verdict in table.to_numpy())
    (home / "glue.tsv").write_text(f"text\tverdict\n{unquoted}")
    for name in ("reviews.csv", "semicolons.csv", "reviews.xlsx", "glue.tsv"):
        assert plan_of(study, path=str(home / name)).dataset.train_inputs.tolist() == expected
    tweets = {
        "x": [["1", "a date", "NO_QUERY", "ann", text] for text in table["text"]],
        "y": list(table["verdict"]),
    }
    (home / "sent140.json").write_text(json.dumps({"user_data": dict.fromkeys("abcd", tweets)}))
    sent140 = plan_of(
        study, path=str(home / "sent140.json"), test_path=None, features=None, label=None
    ).dataset
    assert (sent140.clients, set(map(tuple, sent140.train_inputs))) == (4, set(map(tuple, expected)))


def test_two_columns_of_text_reach_the_encoder_as_a_pair(study, home):
    pd.read_csv(home / "reviews.csv", na_filter=False).assign(title="a film").to_csv(home / "pairs.csv")
    plan = plan_of(study, path=str(home / "pairs.csv"), test_path=None, features=["title", "text"])
    module, seen = Federation(plan.dataset, plan.setting, 0).network.module, {}
    module.encoder.register_forward_pre_hook(lambda _, __, given: seen.update(given), with_kwargs=True)
    module(torch.tensor(tokens_of(home, ["a film"], ["good"])))
    assert seen["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1]]


def test_what_a_text_model_cannot_read_is_refused(study, home):
    (home / "slip.csv").write_text('text,verdict\ngood,good\n"a film,bad\n"the plot",good\n')
    for data, message in (
        ({"max_tokens": 33}, "over the 32 that"),
        ({"path": str(home / "slip.csv")}, "the row on line 3 is not quoted properly"),
        (
            {"path": None, "test_path": None, "features": None, "label": None, "test_share": 0.2},
            "digits holds none",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            plan_of(study, **data)
    with pytest.raises(ValueError, match="cannot load the pretrained model"):
        plan_of(study | {"model": {"name": "lora", "pretrained": str(home / "absent")}})
