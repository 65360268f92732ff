"""Writing a model folder without losing anything that is not ours."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.files import file_digest, json_text, workspace_of
from wsi_npc.models.card import ModelCard, read_card
from wsi_npc.models.model_files import CARD, FAMILIARITY, ONNX, ONNX_DATA, RANGES, WEIGHTS
from wsi_npc.ownership import Claim, refuse_foreign_folder, replace_files
from wsi_npc.publishing import Publisher, seal

CARD_PAGE, TRAINING_RECORD, CURVES = "card.html", "training.json", ("curves.csv", "curves.png")
_FILES = (CARD, WEIGHTS, ONNX, ONNX_DATA, FAMILIARITY, RANGES, CARD_PAGE, TRAINING_RECORD, *CURVES)


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.workspace = path, workspace_of(path)
        self._publisher = Publisher.beside(path)

    def lock(self) -> AbstractContextManager[None]:
        refuse_foreign_folder(self.path, CARD, "a model")
        return self._publisher.lock()

    def _claim(self) -> Claim:
        """Format version 1 has no ledger, but its card has the hashes of the files that matter."""
        claim, verified = Claim.on(self.path, _FILES if (self.path / CARD).exists() else ()), set()
        with suppress(InputError):
            digests = read_card(self.path).file_digests
            present = (name for name in digests.keys() - claim.ours if (self.path / name).is_file())
            verified = {CARD, *(name for name in present if file_digest(self.path / name) == digests[name])}
        return Claim(self.path, claim.ours | verified, claim.unverified - verified)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a folder to fill, which becomes the model in one rename. Hold the lock."""
        with self._publisher.draft(self._claim) as draft:
            yield draft
            seal(draft)

    def rewrite_card(self, card: ModelCard, page: str) -> None:
        """Hold the lock."""
        files = {CARD: json_text(card.model_dump(mode="json")), CARD_PAGE: page}
        claim = self._claim()
        replace_files(replace(claim, unverified=claim.unverified.intersection(files)), files)
