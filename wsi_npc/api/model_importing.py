"""`wsi-npc import-model`."""

import logging
from pathlib import Path

from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import Provenance
from wsi_npc.errors import InputError
from wsi_npc.files import as_bytes, content_digest, file_digest
from wsi_npc.models.card import IMPORTED_NOTICE, ModelCard, read_card
from wsi_npc.models.foreign.config import CONFIG, ForeignConfig, read_config
from wsi_npc.models.foreign.folder import find_model_file
from wsi_npc.models.model_files import CARD, ONNX, model_file_digests
from wsi_npc.models.model_folder import CARD_PAGE, ModelFolder
from wsi_npc.reports.card_page import card_page
from wsi_npc.settings import MODEL, StrPath

log = logging.getLogger(__name__)


def import_model(source: StrPath, out: StrPath = MODEL, *, overwrite: bool = False) -> ModelCard:
    """Make a model from one in WSInfer's layout, or from an ONNX file beside the same config.json.

    TorchScript can run code, so import only models that you trust. The model that this writes holds none.
    """
    file, out = find_model_file(Path(source)), Path(out)
    config = read_config(file.with_name(CONFIG))
    # An ONNX file may keep its weights in others, which are named after it.
    parts = [path for path in file.parent.iterdir() if path.name.startswith(file.name) and path.is_file()]
    run = content_digest([sorted(map(file_digest, parts)), config.model_dump(mode="json")])
    folder = ModelFolder(out)
    with folder.lock():
        if (out / CARD).exists() and not overwrite:
            card = read_card(out)
            if card.run_digest != run:
                raise InputError(f"{out} holds another model. Choose another --out, or pass --overwrite to replace it.")
            log.info("%s already holds this model.", out)
            return card
        with folder.draft() as draft:
            card = _write_model(file, config, run, draft)
    log.info("Wrote %s: %s at %s, classes %s.", out, card.name, card.scale, listing(card.classes, 20))
    log.warning(IMPORTED_NOTICE)
    return card


def _write_model(file: Path, config: ForeignConfig, run: str, folder: Path) -> ModelCard:
    from wsi_npc.runtimes.conversion import convert

    converted = convert(file, config, folder / ONNX)
    card = ModelCard(
        name=config.architecture,
        origin="imported",
        classes=config.classes,
        input_size=config.input_size,
        resizing="pillow-bilinear",
        patch_size=config.patch_size_pixels,
        mpp=config.spacing_um_px,
        objective=None,
        patch_um=config.spacing_um_px * config.patch_size_pixels,
        architecture=None,
        encoder_identity=None,
        normalisation=[config.normalisation],
        parameters=converted.parameters,
        gmac=converted.gmac,
        trained_on=Provenance(),
        run_digest=run,
        file_digests=model_file_digests(folder),
    )
    card.write(folder)
    (folder / CARD_PAGE).write_bytes(as_bytes(card_page(card, None)))
    return card
