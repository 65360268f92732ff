"""`wsi-npc fetch-encoder`."""

import logging
import re
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.models.architecture import USUAL_INPUT
from wsi_npc.models.encoders.fetched import write_fetched
from wsi_npc.models.encoders.loading import require_published
from wsi_npc.models.model_files import ENCODER, WEIGHTS
from wsi_npc.ownership import Claim, refuse_foreign_folder
from wsi_npc.publishing import Publisher, seal
from wsi_npc.runtimes.embedder import EncoderRequest
from wsi_npc.settings import StrPath, require_range

log = logging.getLogger(__name__)


def fetch_encoder(
    name: str, out: StrPath | None = None, *, input_size: int = USUAL_INPUT, overwrite: bool = False
) -> Path:
    """Download an encoder into a folder that serves in place of its name on a machine with no hub."""
    require_range("--input-size", input_size, 16, 1024)
    request = EncoderRequest(EncoderRequest.named(name).names, input_size=input_size)
    require_published(request.names)
    folder = Path(out or Path("encoders", re.split(r"[:/\\]", name.rstrip("/\\"))[-1]))
    refuse_foreign_folder(folder, ENCODER, "a fetched encoder")
    publisher = Publisher.beside(folder)
    with publisher.lock():
        if (folder / ENCODER).exists() and not overwrite:
            raise InputError(f"{folder} already holds an encoder. Choose another --out, or pass --overwrite.")
        encoder = request.load()
        with publisher.draft(lambda: Claim.on(folder, (ENCODER, WEIGHTS))) as draft:
            fetched = write_fetched(encoder, draft)
            seal(draft)
    log.info(
        "Wrote %s: %s, %d features, identity %s. Name that folder wherever an encoder is asked for.",
        folder,
        encoder.spec.name,
        fetched.width,
        fetched.identity,
    )
    return folder
