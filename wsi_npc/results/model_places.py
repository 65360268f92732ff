"""Where the models that made a folder's results lie, so that the viewer can adapt them."""

import os
from contextlib import suppress
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.files import digest, write_atomically
from wsi_npc.models.card import read_card
from wsi_npc.results.folder import Results
from wsi_npc.settings import MODEL


def _note(results: Results, identity: str) -> Path:
    return results.workspace / f"{digest(identity)}.model"


def remember_model(results: Results, identity: str, folder: Path) -> None:
    write_atomically(_note(results, identity), os.fsencode(folder))


def find_model(results: Results, identity: str, given: Path | None = None) -> Path:
    """The one given, the one beside the results, or the one that `classify` used, whichever has this identity."""
    places = [given, results.folder.parent / MODEL]
    with suppress(OSError):
        places.append(Path(os.fsdecode(_note(results, identity).read_bytes())))
    for place in filter(None, places):
        with suppress(InputError, OSError):
            if read_card(place).answers_to(identity):
                return place.absolute()
    raise InputError(f"Model {identity}, which made this result, was not found. Name it with `wsi-npc view --model`.")
