"""LoRA adapters and a new head on a pretrained Hugging Face text encoder."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from ..core.arguments import Count, PositiveFloat
from ..core.names import Named
from ..data.text import PairTypes, load_tokenizer, loading

# The names that encoders give to the layers that compute queries and values, apart or together with keys.
_QUERIES_AND_VALUES = re.compile(
    r"(q|v|query|value)(_lin|_proj)?|w?qkv(_proj)?|query_key_value", re.IGNORECASE
)


class Adapter(Named, kind="adapter"):
    """A way to train a few parameters on top of a frozen model."""


@dataclass(frozen=True)
class Lora(Adapter, name="lora"):
    """Low-rank adapters on the frozen text encoder that `model.pretrained` names, and a linear head.

    Source: Hu et al., 2022
    """

    rank: Count = 8
    alpha: PositiveFloat = 16.0
    targets: tuple[str, ...] | None = None


class TextModel(nn.Module):
    """A linear head on the mean of the encoder's last states over the tokens that are not padding."""

    def __init__(self, encoder: Any, padding: int, outputs: int, types: PairTypes | None) -> None:
        super().__init__()
        # Evaluation mode turns the encoder's dropout off for good.
        self.encoder, self.padding, self.types = encoder.eval(), padding, types
        self.head = nn.Linear(encoder.config.hidden_size, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens != self.padding
        types = {"token_type_ids": self.types.of(tokens) * mask} if self.types else {}
        states = self.encoder(input_ids=tokens, attention_mask=mask, **types).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1))


@dataclass(frozen=True)
class Adapted:
    """A source of models, as a user's file is. `pretrained` is a name on the Hub or a folder."""

    lora: Lora
    pretrained: str
    text_pairs: bool = False

    def __str__(self) -> str:
        return str(self.lora)

    def get(self) -> tuple[Any, dict[str, Any]]:
        return self.build, {}

    def build(self, classes: int) -> TextModel:
        with loading(self.pretrained) as library:
            # The other format of weights is a pickle, which can run code when it is read.
            encoder = library.AutoModel.from_pretrained(
                self.pretrained, use_safetensors=True, trust_remote_code=False
            )
        peft, lora = import_module("peft"), self.lora
        layers = _adaptable_layers(encoder)
        known = encoder.config.model_type in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
        usual = None if known else list(filter(_QUERIES_AND_VALUES.fullmatch, layers)) or layers
        targets = list(lora.targets) if lora.targets else usual
        try:
            config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)
            encoder = peft.inject_adapter_in_model(config, encoder)
        except ValueError as error:
            raise ValueError(
                f"{lora} does not fit {self.pretrained}, whose dense layers are named {', '.join(layers)}. "
                f"Name some, as in lora(targets={layers[:1]}). The cause: {str(error)[:200]}"
            ) from None
        tokenizer = load_tokenizer(self.pretrained)
        return TextModel(
            encoder,
            tokenizer.pad_token_id,
            classes,
            PairTypes.given_by(tokenizer) if self.text_pairs else None,
        )


def _adaptable_layers(encoder: nn.Module) -> list[str]:
    """The last parts of their names, each once. GPT-2 calls its dense layers Conv1D."""
    dense = (
        name
        for name, part in encoder.named_modules()
        if isinstance(part, nn.Linear) or type(part).__name__ == "Conv1D"
    )
    return list(dict.fromkeys(name.rpartition(".")[2] for name in dense))
