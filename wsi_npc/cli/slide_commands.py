"""Commands that turn slides into results."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import wsi_npc
from wsi_npc.cli import options as o
from wsi_npc.cli.terminal import finish
from wsi_npc.errors import InputError
from wsi_npc.settings import DEMO, MODEL, RESULTS, Compute, Selection


def demo(folder: Annotated[Path, Argument(metavar="DIR", help="Where to work.")] = DEMO) -> None:
    """Run a whole study on synthetic slides, showing each command."""
    wsi_npc.demo(folder)


def classify(
    paths: Annotated[list[Path] | None, Argument(metavar="PATH", help="Slide files, or folders to search.")] = None,
    slide: Annotated[list[Path] | None, Option(metavar="PATH", help="A slide. Repeatable.")] = None,
    out: Annotated[Path, Option(help="The results folder to make or add to.")] = RESULTS,
    model: o.Model = MODEL,
    positive: o.Positive = None,
    overlap: o.Overlap = Selection.overlap,
    min_tissue: o.MinTissue = Selection.min_tissue,
    max_blur: o.MaxBlur = Selection.max_blur,
    mpp: o.ModelMpp = None,
    objective: o.ModelObjective = None,
    slide_mpp: o.SlideMpp = None,
    manifest: o.Manifest = None,
    positive_diagnosis: o.PositiveDiagnosis = None,
    precision: o.PrecisionOption = "auto",
    device: o.Device = "auto",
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
    """Turn slides into heatmaps, calls and a worklist."""
    if not paths and not slide:
        raise InputError("Name a slide with --slide, or give a folder of slides.")
    report = wsi_npc.classify(
        [*(paths or ()), *(slide or ())],
        out,
        model=model,
        positive=positive,
        positive_diagnoses=positive_diagnosis or (),
        mpp=mpp,
        objective=objective,
        selection=Selection(overlap, min_tissue, max_blur),
        slide_mpp=slide_mpp,
        manifest=manifest,
        columns=o.columns(slide_column, patient_column, label_column, site_column, mpp_column),
        precision=precision,
        device=device,
        compute=Compute(workers, scheduler, timeout),
        overwrite=overwrite,
    )
    finish(report)


def calibrate(
    paths: o.SlidePaths,
    manifest: Annotated[Path, Option(help="The table of slides, patients and diagnoses.")],
    model: o.Model = MODEL,
    sensitivity: Annotated[float, Option(help="The share of positive validation slides to find.")] = 0.95,
    positive: o.Positive = None,
    positive_diagnosis: o.PositiveDiagnosis = None,
    overlap: o.Overlap = Selection.overlap,
    mpp: o.ModelMpp = None,
    objective: o.ModelObjective = None,
    slide_mpp: o.SlideMpp = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    overwrite: o.Overwrite = False,
    slide_column: o.Column = None,
    patient_column: o.Column = None,
    label_column: o.Column = None,
    site_column: o.Column = None,
    mpp_column: o.Column = None,
) -> None:
    """Fit the slide call's threshold on a model's validation slides."""
    wsi_npc.calibrate(
        paths,
        manifest,
        model=model,
        sensitivity=sensitivity,
        positive=positive,
        positive_diagnoses=positive_diagnosis or (),
        columns=o.columns(slide_column, patient_column, label_column, site_column, mpp_column),
        selection=Selection(overlap),
        mpp=mpp,
        objective=objective,
        slide_mpp=slide_mpp,
        device=device,
        compute=Compute(workers),
        overwrite=overwrite,
    )


def view(
    results: Annotated[Path, Argument(help="The folder that `classify` wrote.")] = RESULTS,
    port: Annotated[int, Option(help="The local port; 0 takes any free one.")] = 0,
    browser: Annotated[bool, Option(help="Open a browser.")] = True,
) -> None:
    """Open the worklist and the slide viewer in a browser."""
    import threading
    import webbrowser

    with wsi_npc.view(results, port=port) as viewer, suppress(KeyboardInterrupt):
        print(viewer.url, flush=True)
        print("Serving on this machine only. Press Ctrl-C to stop.", file=sys.stderr)
        if browser:
            threading.Thread(target=webbrowser.open, args=(viewer.url,), daemon=True).start()
        viewer.wait()
