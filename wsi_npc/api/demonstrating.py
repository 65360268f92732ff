"""`wsi-npc demo`: a whole study on synthetic slides, through the very commands that it prints."""

import logging
import shlex
import subprocess
import sys
from pathlib import Path

from wsi_npc.errors import WsiNpcError
from wsi_npc.files import write_atomically
from wsi_npc.ownership import refuse_foreign_folder
from wsi_npc.settings import DEMO, StrPath
from wsi_npc.synthetic.cohort import write_cohort

log = logging.getLogger(__name__)

_MARKER = "SYNTHETIC.txt"
_STEPS = {
    "tile slides --manifest cohort.csv --annotations annotations": "Cut the slides into labelled patches.",
    "split": "Keep each patient in training, validation or test alone.",
    "train --epochs 6": "Train DSR-VGG.",
    "evaluate": "Test it on the held-out patients.",
    "classify unseen --manifest cohort.csv": "Turn two new slides into heatmaps and calls.",
    "train --recipe diagnoses-offline --epochs 4 --set input_size=64 --out from-diagnoses": (
        "Train again from the diagnoses alone, as if there were no outlines."
    ),
    "classify unseen --manifest cohort.csv --model from-diagnoses --out results-from-diagnoses": (
        "Call the same two slides with that model."
    ),
}


def demo(folder: StrPath = DEMO) -> Path:
    """Returns the results folder."""
    folder = Path(folder)
    refuse_foreign_folder(folder, _MARKER, "the demo's own", "Name an empty or new folder.")
    write_atomically(folder / _MARKER, "Made by `wsi-npc demo` from drawn slides. It says nothing about real tissue.\n")
    if not (folder / "cohort.csv").exists():
        log.info("Drawing ten synthetic 20× and 40× slides in %s.", folder)
        write_cohort(folder)
    print(f"$ cd {shlex.quote(str(folder))}")
    for command, purpose in _STEPS.items():
        print(f"\n# {purpose}\n$ wsi-npc {command}", flush=True)
        if subprocess.run([sys.executable, "-P", "-m", "wsi_npc", *command.split()], cwd=folder).returncode:
            raise WsiNpcError(f"The demo stopped at `wsi-npc {command}`, for the reason above.")
    print(
        "\n# The slides are synthetic, so these scores say nothing about real tissue. To look at them:"
        f"\n$ wsi-npc view {shlex.quote(str(folder.resolve() / 'results'))}"
    )
    return folder / "results"
