"""`wsi-npc explain`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.evaluation.grad_cam import grad_cam
from wsi_npc.geometry import Floats, Pixels
from wsi_npc.inference.positive import model_scale, named_class
from wsi_npc.models.card import ModelCard, read_card
from wsi_npc.models.classifier import Classifier, load_classifier
from wsi_npc.models.decision import labels_of, probabilities_of
from wsi_npc.ownership import Claim, replace_files
from wsi_npc.reports.explanation import explanation_png
from wsi_npc.settings import MODEL, STORE, Scale, StrPath, require_range
from wsi_npc.slides.slide import Slide
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.store.store import Store
from wsi_npc.tiling.grid import downsample_for
from wsi_npc.tiling.resize import resized
from wsi_npc.training.sampling import spread_sample

log = logging.getLogger(__name__)


def explain(
    source: StrPath = STORE,
    out: StrPath = "explanation.png",
    *,
    model: StrPath = MODEL,
    at: tuple[int, int] | None = None,
    patches: Sequence[tuple[str, int]] = (),
    per_class: int = 1,
    target: str | None = None,
    mpp: float | None = None,
    objective: float | None = None,
    slide_mpp: float | None = None,
) -> Path:
    """Draw Grad-CAM for a store's patches, given as (slide ID, number), or a slide's patch with its corner `at`.

    Each map is for the predicted class unless `target` names another.
    """
    card, out = read_card(Path(model)), Path(out)
    require_range("--per-class", per_class, 1, 50)
    if out.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, not {out}.")
    chosen = named_class(card.classes, target, "--class") if target else None
    if Path(source).is_file():
        examples = [_from_slide(Path(source), at, model_scale(card, mpp, objective), slide_mpp)]
    elif at is not None:
        raise InputError(f"--at is a place on a slide, and {source} is not a slide file.")
    else:
        examples = list(_from_store(Store(source), patches, per_class))
    network = load_classifier(Path(model), card)
    rows = [_explained(network, card, caption, pixels, chosen) for caption, pixels in examples]
    replace_files(Claim.on(out.parent), {out.name: explanation_png(rows, card.notices)})
    log.info("Wrote %s.", out)
    return out


def _explained(
    network: Classifier, card: ModelCard, caption: str, pixels: Pixels, target: str | None
) -> tuple[str, Pixels, Floats]:
    patch = resized(pixels, card.input_size, card.input_size)
    logits, _ = network(torch.from_numpy(patch[None]))
    probabilities = probabilities_of(logits[0].numpy(force=True), card.calibration)
    predicted = int(labels_of(probabilities, card.calibration))
    text = f"{caption}. Predicted {card.classes[predicted]} ({probabilities[predicted]:.0%})."
    if target is None:
        return text, patch, grad_cam(network, patch, predicted)
    return f"{text} Map for {target}.", patch, grad_cam(network, patch, card.classes.index(target))


def _from_slide(path: Path, at: tuple[int, int] | None, scale: Scale, slide_mpp: float | None) -> tuple[str, Pixels]:
    with Slide(path, fallback_mpp=slide_mpp) as slide:
        if at is None or not (0 <= at[0] < slide.canvas.width and 0 <= at[1] < slide.canvas.height):
            size = f"{slide.canvas.width} × {slide.canvas.height}"
            raise InputError(f"Give a patch's corner within the slide's {size} px with --at X Y, as in patches.csv.")
        downsample = downsample_for(scale, slide.mpp, slide.description.objective)
        plane, extent = slide.plane(downsample), scale.patch_size * downsample
        region = plane.read(*(round(value / plane.downsample) for value in (*at, extent, extent)))
    return f"{path.stem} at x {at[0]}, y {at[1]}", resized(region, scale.patch_size, scale.patch_size)


def _from_store(store: Store, named: Sequence[tuple[str, int]], per_class: int) -> Iterator[tuple[str, Pixels]]:
    if not named:
        labelled = PatchSet(store)
        rows = spread_sample(labelled.labels, per_class * len(labelled.present_classes()))
        rows = rows[labelled.labels[rows].argsort(kind="stable")]
        named = [(labelled.slides[labelled.slide_index[row]].folder.name, labelled.patch_number[row]) for row in rows]
    if not named:
        raise InputError(f"{store.path} has no labelled patches. Name some with --patch SLIDE:NUMBER.")
    for name, number in named:
        slide = store.slides.get(name)
        if slide is None or not 0 <= number < len(slide):
            raise InputError(f"The store has no patch {number} of {name}. Its slides are {listing(store.slides)}.")
        label = f", labelled {slide.classes[slide.labels[number]]}" if slide.labels[number] >= 0 else ""
        yield f"{name}, patch {number}{label}", slide.patch(number)
