"""A trained model as the files of a model folder."""

from dataclasses import dataclass
from pathlib import Path

from wsi_npc.cohort.provenance import Provenance
from wsi_npc.files import write_json
from wsi_npc.models.card import ModelCard
from wsi_npc.models.complexity import count_gmac
from wsi_npc.models.encoders.catalogue import weights_digests
from wsi_npc.models.encoders.weights import export_weights
from wsi_npc.models.export import export_classifier
from wsi_npc.models.model_files import FAMILIARITY, ONNX, RANGES, WEIGHTS, model_file_digests
from wsi_npc.runtimes.openvino_runtime import measure_ranges
from wsi_npc.settings import Scale
from wsi_npc.training.run import TrainedModel


@dataclass(frozen=True)
class TrainingData:
    """What the card says about the patches that a model learnt from."""

    scale: Scale
    fold: int | None
    trained_on: Provenance
    synthetic: bool


def save_model(trained: TrainedModel, data: TrainingData, run_digest: str, folder: Path) -> ModelCard:
    """Write the model's files and its card into an empty folder."""
    model, encoder, scale = trained.classifier, trained.classifier.encoder, data.scale
    export_weights(model, folder / WEIGHTS)
    export_classifier(model, folder / ONNX)
    (folder / FAMILIARITY).write_bytes(trained.familiarity.to_bytes())
    if trained.int8_sample is not None:
        write_json(folder / RANGES, measure_ranges(folder / ONNX, trained.int8_sample))
    names = [backbone.spec.name for backbone in encoder]
    files = weights_digests(trained.recipe.weights)
    without_paths = trained.recipe.model_copy(update={"model": names, "weights": files})
    card = ModelCard(
        name=encoder.spec.name,
        classes=trained.classes,
        input_size=encoder.size,
        patch_size=scale.patch_size,
        mpp=scale.mpp,
        objective=scale.objective,
        patch_um=scale.mpp and scale.mpp * scale.patch_size,
        architecture=model.architecture,
        encoder_identity=encoder.identity(),
        normalisation=[backbone.normalisation for backbone in encoder],
        parameters=model.parameter_count(),
        gmac=count_gmac(model, encoder.size),
        recipe=without_paths.model_dump(mode="json"),
        seed=trained.seed,
        fold=data.fold,
        calibration=trained.calibration,
        trained_on=data.trained_on,
        synthetic=data.synthetic,
        training_seconds=round(trained.seconds, 1),
        run_digest=run_digest,
        file_digests=model_file_digests(folder),
    )
    card.write(folder)
    return card
