"""What the benchmarks share: their inputs, and timing a whole process."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

WSI_NPC = [sys.executable, "-m", "wsi_npc"]
HEADLINE = {
    "svs40.svs": "--mpp 0.2525",
    "mrxs20.mrxs": "--mpp 0.2325 --objective 20 --canvas 109240x220696",
    "mrxs40.mrxs": "--mpp 0.1 --objective 40 --canvas 250000x572000",
}


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=absolute, default="../shared", help="holds data/ and tools/")
    parser.add_argument("--work", type=absolute, default="benchmark-work", help="keeps slides between runs")
    return parser


def absolute(text):
    return Path(text).absolute()


def enter(work):
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)


def timed(*command):
    """Peak memory is that of the largest process."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0), messages.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{messages.read()[-2000:]}")
        return Timing(seconds, usage.ru_maxrss / 1024, output.read())


def made_slide(shared, name, options):
    if not Path(name).with_suffix(".truth.geojson").exists():
        timed(sys.executable, shared / "tools/make_slide.py", name, *options.split())
    return Path(name)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
