"""`lora` on tiny encoders of several families, and on pairs of texts."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open

from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.task import Task
from byzgame.simulate.data.text import token_ids
from byzgame.simulate.models.network import Network
from byzgame.simulate.models.pretrained import Adapted, Lora
from byzgame.simulate.models.saved import model_file, read_model
from byzgame.simulate.models.user_model import InMemory, UserModel

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film"]
FIRST, SECOND = ["a good film", "bad", "a film", "good"], ["good", "a bad film", "bad film", "a"]
LABELS = np.array([0, 1, 1, 0])
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SPECIAL = {"pad_token_id": 1, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}


def saved_encoder(folder, family):
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    transformers.BertTokenizer(str(folder / "vocab.txt"), model_max_length=32).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(family, vocab_size=len(WORDS), **SIZES, **SPECIAL)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return saved_encoder(tmp_path_factory.mktemp("bert"), "bert")


def texts(encoder, *columns):
    ids = token_ids(encoder, columns, 16)
    return replace(Dataset("texts", ids, LABELS, ids, LABELS), tokens=True, text_pairs=len(columns) == 2)


@pytest.mark.parametrize(
    ("family", "adapted"),
    [("distilbert", {"q_lin", "v_lin"}), ("mpnet", {"q", "v"}), ("modernbert", {"Wqkv"})],
)
def test_the_queries_and_values_of_any_family_are_adapted(tmp_path, family, adapted):
    dataset = texts(encoder := saved_encoder(tmp_path, family), FIRST)
    module = UserModel(Adapted(Lora(), encoder), dataset, 4).build(dataset.shape, 2, Stream((0,)))
    tokens = torch.tensor(dataset.standardised[0])
    network = Network(module, torch.device("cpu"), tokens)
    row = network.gradients(network.initial, tokens[None], torch.tensor(LABELS)[None], network.buffers, None)
    moved = [name for name, each in network.named(row).items() if each.any() and ".lora_" in name]
    assert {name.split(".lora_")[0].split(".")[-1] for name in moved} == adapted


def test_a_wrong_target_is_answered_with_the_layers_that_exist(bert):
    with pytest.raises(ValueError, match=r"named query, key, value, dense.*lora\(targets=\['query'\]\)"):
        Adapted(Lora(targets=("q_proj",)), bert).build(2)


def test_a_pair_of_texts_has_the_features_that_its_tokenizer_gives_it(bert):
    given = transformers.AutoTokenizer.from_pretrained(bert)(FIRST, SECOND, padding=True, return_tensors="pt")
    states, mask = transformers.AutoModel.from_pretrained(bert)(**given)[0], given.attention_mask[..., None]
    dataset = texts(bert, FIRST, SECOND)
    model = UserModel(Adapted(Lora(), bert, text_pairs=True), dataset, 4)
    module = model.build(dataset.shape, 2, Stream((0,)))
    expected = module.head((states * mask).sum(1) / mask.sum(1))
    torch.testing.assert_close(module(torch.tensor(dataset.standardised[0])), expected)


@pytest.mark.parametrize(("pairs", "version"), [(False, 1), (True, 2)])
def test_a_saved_model_reads_pairs_as_it_was_trained_to(bert, tmp_path, pairs, version):
    dataset, path = texts(bert, FIRST, SECOND), tmp_path / "model"
    model = UserModel(Adapted(Lora(), bert, pairs), dataset, 4)
    module, tokens = model.build(dataset.shape, 2, Stream((0,))), torch.tensor(dataset.standardised[0])
    trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
    path.write_bytes(model_file(module, trained, model, Task(dataset)))
    with safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["byzgame"])["format"] == version
    torch.testing.assert_close(read_model(path, None)(tokens), module(tokens))


def test_a_separator_inside_a_pair_is_refused(bert):
    with pytest.raises(ValueError, match="hides where the second text starts"):
        token_ids(bert, (["a [SEP] film"], ["good"]), 16)


def test_an_own_model_is_told_that_it_gets_no_token_types(bert):
    def own():
        return torch.nn.EmbeddingBag(len(WORDS), 2)

    for columns in ((FIRST,), (FIRST, SECOND)):
        notices = UserModel(InMemory(own), texts(bert, *columns), 4, pretrained=bert).notices
        assert any("token_type_ids" in each for each in notices) == (len(columns) == 2)
