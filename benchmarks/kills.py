"""Kills `tile`, `classify` and `train` at random moments, reruns them, and compares with an unbroken run."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

from common import WSI_NPC, arguments, enter, header, row, timed

JOBS = {
    "tile": (20, "tile demo/slides --manifest demo/cohort.csv --annotations demo/annotations"),
    "classify": (6, "classify demo/unseen --model demo/model"),
    "train": (3, "train demo/patches.zarr --splits demo/splits.csv --epochs 4 --set input_size=64"),
}


def contents(folder):
    """model.json is left out: it has a random salt and the training time."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "model.json")
    return {path: path.read_bytes() for path in files if ".work" not in path.relative_to(folder).parts}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    args = parser.parse_args()
    enter(args.work)
    if not Path("demo/model").exists():
        timed(*WSI_NPC, "demo", "demo")
    rng, out = random.Random(0), Path("killed/out")
    header("Command", "Killed while running", "Identical after a rerun")
    for name in args.jobs or JOBS:
        trials, text = JOBS[name]
        command, killed, identical = [*WSI_NPC, *text.split(), "--out", str(out)], 0, 0
        shutil.rmtree(out.parent, ignore_errors=True)
        seconds, expected = timed(*command).seconds, contents(out)
        while killed < trials:
            shutil.rmtree(out.parent)
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
            time.sleep(rng.uniform(0.2, 1) * seconds)
            running = process.poll() is None
            if running:
                rng.choice([os.kill, os.killpg])(
                    process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
                )
                process.wait()
            timed(*command)
            killed, identical = killed + running, identical + (running and contents(out) == expected)
        row(name, killed, identical)
