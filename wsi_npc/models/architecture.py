"""What a network is made of, in enough detail to build it again without a hub. Needs no torch."""

from typing import Literal

from pydantic import Field, JsonValue

from wsi_npc.schema import Strict

Family = Literal["dsr-vgg", "timm", "transformers", "shufflenet", "nasnet"]

USUAL_INPUT = 224


class Normalisation(Strict):
    mean: list[float] = Field(min_length=3, max_length=3)
    std: list[float] = Field(min_length=3, max_length=3)


class BackboneSpec(Strict):
    """`name` is for people, and is never a path. The family's library knows `architecture` and `arguments`."""

    name: str
    family: Family
    architecture: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    inner_stages: bool = False


class EncoderSpec(Strict):
    """Backbones side by side. Each takes patches of `input_size` pixels, and their features are concatenated."""

    backbones: list[BackboneSpec] = Field(min_length=1)
    input_size: int

    @property
    def name(self) -> str:
        return " + ".join(backbone.name for backbone in self.backbones)


class HeadSpec(Strict):
    """A hidden width of 0 makes the head linear."""

    hidden: int = 0
    dropout: float = 0.0


class Architecture(Strict):
    encoder: EncoderSpec
    head: HeadSpec = HeadSpec()
