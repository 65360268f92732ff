"""Commands that prepare and describe data."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import wsi_npc
from wsi_npc.cli import options as o
from wsi_npc.cli.terminal import finish, print_json, print_table
from wsi_npc.settings import SPLITS, STORE, Compute, Frame, Labelling, Scale, Selection, SplitBy


def info(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Slides, folders of slides, stores or models.")],
    json: o.Json = False,
) -> None:
    """Describe slides, a store or a model."""
    entries = wsi_npc.info(paths)
    if json:
        print_json(entries)
    for entry in entries:
        if "error" in entry:
            print(f"Failed: {entry['slide_id']}: {entry['error']}", file=sys.stderr)
        elif not json:
            print(entry["path"])
            print_table([(f"  {key}", _plain(value)) for key, value in entry.items() if key != "path"], 2)
    raise Exit(int(any("error" in entry for entry in entries)))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(item)}" for key, item in value.items() if item is not None) or None
    if isinstance(value, list):
        return ", ".join(str(_plain(item)) for item in value) or None
    return f"{value:.5g}" if isinstance(value, float) else value


def tile(
    paths: o.SlidePaths,
    out: Annotated[Path, Option(help="The store to make or add to.")] = STORE,
    mpp: Annotated[float | None, Option(help="The patches' µm/px.  [default: 0.5]")] = None,
    objective: Annotated[
        float | None, Option(help="Scale by the scanner's label instead: 20 halves 40× slides.")
    ] = None,
    patch_size: Annotated[int, Option(help="A patch's side in pixels.")] = Scale.patch_size,
    overlap: o.Overlap = Selection.overlap,
    min_tissue: o.MinTissue = Selection.min_tissue,
    max_blur: o.MaxBlur = Selection.max_blur,
    slide_mpp: o.SlideMpp = None,
    override_mpp: o.OverrideMpp = False,
    manifest: o.Manifest = None,
    annotations: Annotated[Path | None, Option(help="A folder of QuPath, ASAP, Aperio or Cytomine outlines.")] = None,
    annotation_frame: Annotated[
        Frame | None,
        Option(help="The outlines' coordinates, if not their format's own."),
    ] = None,
    annotated_only: Annotated[bool, Option("--annotated-only", help="Store only labelled patches.")] = False,
    min_cover: Annotated[float, Option(help="The share of a patch that a class must cover.")] = Labelling.min_cover,
    map_class: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a class. Repeatable.")] = None,
    ignore_class: o.IgnoreClass = None,
    compress: o.Compress = "none",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    timeout: o.Timeout = Compute.timeout,
    overwrite: o.Overwrite = False,
    slide_column: o.Column = None,
    patient_column: o.Column = None,
    label_column: o.Column = None,
    site_column: o.Column = None,
    mpp_column: o.Column = None,
) -> None:
    """Cut slides into patches, in a Zarr store."""
    class_map = o.pairs("--map-class", map_class, "OLD=NEW") | dict.fromkeys(ignore_class or ())
    o.start_worker_early(paths, scheduler, "wsi_npc.api.tiling", "wsi_npc.slides.slide")
    report = wsi_npc.tile(
        paths,
        out,
        scale=Scale(patch_size, mpp, objective),
        selection=Selection(overlap, min_tissue, max_blur),
        slide_mpp=slide_mpp,
        override_mpp=override_mpp,
        manifest=manifest,
        columns=o.columns(slide_column, patient_column, label_column, site_column, mpp_column),
        annotations=annotations,
        labelling=Labelling(annotation_frame, class_map, min_cover, annotated_only),
        compression=compress,
        compute=Compute(workers, scheduler, timeout),
        overwrite=overwrite,
    )
    finish(report)


def import_patches(
    folder: Annotated[Path, Argument(help="Class folders of images, or train, val and test folders of them.")],
    out: Annotated[Path, Option(help="The store to make or add to.")] = STORE,
    mpp: Annotated[float | None, Option(help="The images' µm/px, so that the model can classify slides.")] = None,
    slide_id: Annotated[
        str | None, Option(metavar="REGEX", help="Its first group finds the slide's ID in a file name.")
    ] = None,
    patch_size: Annotated[int | None, Option(help="Resize to this side.  [default: the commonest]")] = None,
    manifest: o.Manifest = None,
    ignore_class: o.IgnoreClass = None,
    compress: o.Compress = "none",
    overwrite: o.Overwrite = False,
    slide_column: o.Column = None,
    patient_column: o.Column = None,
    label_column: o.Column = None,
    site_column: o.Column = None,
) -> None:
    """Import folders of labelled patches into a store."""
    wsi_npc.import_patches(
        folder,
        out,
        mpp=mpp,
        slide_id=slide_id,
        patch_size=patch_size,
        manifest=manifest,
        columns=o.columns(slide_column, patient_column, label_column, site_column),
        ignore_classes=ignore_class or (),
        compression=compress,
        overwrite=overwrite,
    )


def split(
    store: o.OptionalStore = None,
    out: Annotated[Path, Option(help="The file to write.")] = SPLITS,
    manifest: o.Manifest = None,
    by: Annotated[
        SplitBy | None,
        Option(help="What stays together. patch inflates scores; folder keeps an imported split.  [default: patient]"),
    ] = None,
    fractions: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="TRAIN VAL TEST", help="A 0 is allowed.  [default: 0.5 0.25 0.25]"),
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate, testing on everyone once.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same split.  [default: 0]")] = None,
    overwrite: o.Overwrite = False,
    slide_column: o.Column = None,
    patient_column: o.Column = None,
    label_column: o.Column = None,
    site_column: o.Column = None,
) -> None:
    """Split a store or a manifest into training, validation and test, or add new slides to a split."""
    columns = o.columns(slide_column, patient_column, label_column, site_column)
    counts = wsi_npc.split(
        store,
        out,
        manifest=manifest,
        columns=columns,
        by=by,
        fractions=fractions,
        folds=folds,
        seed=seed,
        overwrite=overwrite,
    )
    skip = int(counts[0].fold is None)
    header = "fold", "subset", "class", "patients", "slides", "patches"
    rows = [(c.fold, c.subset, c.name, c.patients, c.slides, c.patches) for c in counts]
    print_table([row[skip:] for row in (header, *rows)], 3 - skip)


COMMANDS: dict[str, Callable[..., None]] = {"info": info, "tile": tile, "import": import_patches, "split": split}
