"""The tables of a study file that say how α is measured and which defences are trained."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...simulate.core.arguments import MAX_COUNT

MixKind = Literal["equilibrium", "harm", "impact", "success", "uniform", "weighted", "learning"]


class StudyTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class PayoffOptions(StudyTable):
    rounds: Annotated[int, Field(ge=1, le=MAX_COUNT)] = 8
    best_responses: Annotated[int, Field(ge=0, le=100)] = 20
    strongest: bool = False


class FeedbackTable(StudyTable):
    attacks: Annotated[int, Field(ge=0)] | Literal["all"] | list[str] = "all"
    rules: list[str] | None = None
    mixes: list[MixKind] | None = None
    fresh_seeds: Annotated[int, Field(ge=0, le=10_000)] | None = None
    acceptable_loss: Annotated[float, Field(ge=0)] | None = None
    breaking_point: bool = False

    @property
    def listed(self) -> bool:
        """Whether the study names the very grid to train, and so asks for no race."""
        return isinstance(self.attacks, list)

    @property
    def kinds(self) -> list[MixKind]:
        if self.mixes is not None:
            return self.mixes
        usual: list[MixKind] = ["equilibrium", "uniform", "weighted"]
        if self.listed:
            return usual
        return [*usual, "harm", "impact", "success"] if self.attacks == "all" else [*usual, "harm"]

    def attacks_on(self, defense: str) -> list[str]:
        """The listed attacks, if there is a list, with this defence in the place of `{defense}`."""
        listed = self.attacks if isinstance(self.attacks, list) else []
        return [attack.replace("{defense}", defense) for attack in listed]
