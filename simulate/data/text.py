"""Text as token ids, from the tokenizer of a pretrained Hugging Face model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .samples import check_size

_TEXTS_AT_ONCE = 10_000


@contextmanager
def loading(pretrained: str) -> Iterator[Any]:
    """Gives `transformers` with its progress bars and load reports off, and names the model in any error."""
    if not all(map(find_spec, ("transformers", "peft"))):
        raise ValueError("model.pretrained needs `transformers` and `peft`: pip install 'byzgame[text]'")
    library = import_module("transformers")
    log = library.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield library
    except Exception as error:  # The library, the Hub's client and safetensors each have their own.
        raise ValueError(f"cannot load the pretrained model {pretrained}: {error}") from None
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


def load_tokenizer(pretrained: str) -> Any:
    with loading(pretrained) as library:
        tokenizer = library.AutoTokenizer.from_pretrained(pretrained, trust_remote_code=False)
    if tokenizer.pad_token_id is None:
        raise ValueError(f"the tokenizer of {pretrained} has no padding token. Choose a text encoder.")
    return tokenizer


@dataclass(frozen=True)
class PairTypes:
    """A tokenizer's `token_type_ids`, which tell the two texts of a pair apart, from the token ids alone.

    `after` has the type of a token that follows 0, 1, 2 … separators. The `summary` token has its own.
    """

    separator: int
    after: tuple[int, ...]
    summary: int
    summary_type: int

    @classmethod
    def given_by(cls, tokenizer: Any) -> "PairTypes | None":
        """None if the tokenizer gives no types, or the same one to both texts."""
        pair = tokenizer("a", "a")
        if len(set(pair.get("token_type_ids", ()))) < 2 or tokenizer.sep_token_id not in pair.input_ids:
            return None
        after, summary_type, separators = {}, 0, 0
        for token, kind in zip(pair.input_ids, pair.token_type_ids, strict=True):
            if token == tokenizer.cls_token_id:
                summary_type = kind
            else:
                after[separators] = kind
            separators += token == tokenizer.sep_token_id
        summary = -1 if tokenizer.cls_token_id is None else tokenizer.cls_token_id
        return cls(tokenizer.sep_token_id, tuple(after.values()), summary, summary_type)

    def of(self, tokens: Tensor) -> Tensor:
        separators = (tokens == self.separator).long()
        before = (separators.cumsum(-1) - separators).clamp(max=len(self.after) - 1)
        return before.new_tensor(self.after)[before].masked_fill(tokens == self.summary, self.summary_type)


def token_ids(pretrained: str, columns: Sequence[list[str]], max_tokens: int) -> np.ndarray:
    """Texts × tokens, cut at `max_tokens` and padded to the longest. Two columns are read as pairs."""
    tokenizer, rows = load_tokenizer(pretrained), len(columns[0])
    if max_tokens > tokenizer.model_max_length:
        raise ValueError(
            f"data.max_tokens = {max_tokens} is over the {tokenizer.model_max_length} that {pretrained} takes"
        )
    check_size(rows, max_tokens)
    ids, longest = np.full((rows, max_tokens), tokenizer.pad_token_id, np.int32), 0
    types = PairTypes.given_by(tokenizer) if columns[1:] else None
    for start in range(0, rows, _TEXTS_AT_ONCE):
        texts = (column[start : start + _TEXTS_AT_ONCE] for column in columns)
        read = tokenizer(*texts, truncation=True, max_length=max_tokens)
        for row, tokens in enumerate(read.input_ids):
            ids[start + row, : len(tokens)], longest = tokens, max(longest, len(tokens))
            if types and types.of(torch.tensor(tokens)).tolist() != read.token_type_ids[row]:
                raise ValueError(
                    f"the text {columns[0][start + row][:40]!r} or its pair spells out a special token such "
                    f"as {tokenizer.sep_token}, which hides where the second text starts. Remove it."
                )
    return ids[:, :longest]
