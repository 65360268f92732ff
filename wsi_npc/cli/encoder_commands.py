"""Commands that bring in other people's encoders and models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import wsi_npc
from wsi_npc.cli import options as o
from wsi_npc.settings import MODEL


def import_model(
    source: Annotated[
        Path, Argument(metavar="FOLDER", help="config.json beside torchscript_model.pt or an .onnx file; or that file.")
    ],
    out: Annotated[Path, Option(help="The model folder to write.")] = MODEL,
    overwrite: o.Overwrite = False,
) -> None:
    """Make a model from a WSInfer model or an ONNX file.

    TorchScript can run code, so import only models that you trust. No other command loads it.
    """
    wsi_npc.import_model(source, out, overwrite=overwrite)


def fetch_encoder(
    name: Annotated[str, Argument(help="Such as dinov2-small, uni, a timm name or hf-hub:OWNER/NAME.")],
    out: Annotated[Path | None, Option(help="The folder to write.  [default: encoders/NAME]")] = None,
    input_size: Annotated[int, Option(help="The side in pixels of the patches that it will be given.")] = 224,
    overwrite: o.Overwrite = False,
) -> None:
    """Download an encoder into a folder, to carry to an offline machine."""
    wsi_npc.fetch_encoder(name, out, input_size=input_size, overwrite=overwrite)


COMMANDS: dict[str, Callable[..., None]] = {"import-model": import_model, "fetch-encoder": fetch_encoder}
