"""An encoder of any family in a folder of its own, to carry to a site with no hub."""

from pathlib import Path

from pydantic import ValidationError
from torch import nn

from wsi_npc.errors import InputError
from wsi_npc.files import file_digest, write_json
from wsi_npc.models.architecture import EncoderSpec
from wsi_npc.models.encoders.encoder import Encoder
from wsi_npc.models.encoders.weights import export_weights
from wsi_npc.models.model_files import ENCODER, WEIGHTS
from wsi_npc.schema import Strict, explain_invalid


class FetchedEncoder(Strict):
    format_version: int = 1
    encoder: EncoderSpec
    identity: str
    width: int
    weights_digest: str


def write_fetched(encoder: Encoder, folder: Path) -> FetchedEncoder:
    export_weights(nn.ModuleDict({"backbones": encoder}), folder / WEIGHTS)  # under the names that a model has
    fetched = FetchedEncoder(
        encoder=encoder.spec,
        identity=encoder.identity(),
        width=encoder.width,
        weights_digest=file_digest(folder / WEIGHTS),
    )
    write_json(folder / ENCODER, fetched.model_dump(mode="json"))
    return fetched


def read_fetched(folder: Path) -> tuple[EncoderSpec, Path]:
    """The encoder, and its weights once they are checked."""
    try:
        fetched = FetchedEncoder.model_validate_json((folder / ENCODER).read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{folder / ENCODER} is damaged or from a newer wsi-npc ({explain_invalid(error)}). Fetch it again."
        ) from error
    weights = folder / WEIGHTS
    if not weights.is_file() or file_digest(weights) != fetched.weights_digest:
        raise InputError(f"{weights} is missing, damaged or from another encoder. Copy the whole folder again.")
    return fetched.encoder, weights
