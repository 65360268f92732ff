"""One run of a study: a model, trained and tested with one seed on one fold."""

import logging
from dataclasses import dataclass
from pathlib import Path

from wsi_npc.api.evaluating import evaluate
from wsi_npc.api.training import train
from wsi_npc.evaluation.outcome import METRICS
from wsi_npc.files import content_digest, digest, write_atomically
from wsi_npc.store.store import Store
from wsi_npc.studies.study_file import Study
from wsi_npc.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRun:
    root: Path
    by: str
    model: str
    seed: int
    fold: int | None

    @property
    def series(self) -> str:
        """Shared by the folds of one model and seed."""
        return f"{self.by}/{self.model}/seed-{self.seed}"

    @property
    def name(self) -> str:
        return self.series if self.fold is None else f"{self.series}/fold-{self.fold}"

    @property
    def model_folder(self) -> Path:
        return self.root / self.name / "model"

    @property
    def evaluation(self) -> Path:
        return self.root / self.name / "evaluation"

    @property
    def splits(self) -> Path:
        return self.root / self.by / "splits.csv"


def train_and_test(run: StudyRun, study: Study, store: Path, recipe: Recipe, device: str, overwrite: bool) -> None:
    log.info("Run %s", run.name)
    card = train(
        store,
        run.model_folder,
        splits=run.splits,
        fold=run.fold,
        recipe=recipe,
        seed=run.seed,
        positive=study.positive,
        positive_diagnoses=study.positive_diagnoses,
        scoring=study.scoring,
        device=device,
        overwrite=overwrite,
    )
    opened, marker = Store(store), run.root / run.name / ".evaluated"
    point = card.operating_point and card.operating_point.model_dump(mode="json")
    slides = [slide.attributes for slide in opened.slides.values()]
    said = opened.remembered().model_dump()
    inputs = content_digest([card.identity, point, said, digest(run.splits.read_bytes()), slides])
    if not ((run.evaluation / METRICS).exists() and marker.exists() and marker.read_text() == inputs):
        evaluate(store, run.evaluation, model=run.model_folder, splits=run.splits, fold=run.fold, device=device)
        write_atomically(marker, inputs)
