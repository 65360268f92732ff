"""`embed` as a whole process on 50 mm², beside the plain PyTorch loop of CLAM and TRIDENT, and LazySlide.

python benchmarks/embed.py resnet50 dinov2-small [--lazyslide ITS_PYTHON] [--tissue-mm2 500] [--no-peers]

The peers are timed on 64 patches, and their start-up, their search for tissue and the plain loop's reading are not
counted. An encoder is prepared once before it is timed.
"""

import resource
import shutil
import sys
from pathlib import Path

import numpy as np
from common import WSI_NPC, arguments, enter, header, made_slide, row, timed

import wsi_npc

PEERS = Path(__file__).with_name("embed_peers.py").absolute()


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def embedded(slide, name):
    shutil.rmtree("embed.zarr", ignore_errors=True)
    before = children_cpu_seconds()
    timing = timed(*WSI_NPC, "embed", slide, "--encoder", name, "--device", "cpu", "--out", "embed.zarr")
    (stored,) = wsi_npc.Store("embed.zarr").slides.values()
    return timing, children_cpu_seconds() - before, stored.features(stored.encoders[0].identity)


def peer_rate(python, peer, slide, name):
    return float(timed(python, PEERS, peer, slide, name).output.split()[-1])


def least_cosine(features, slide, name):
    """Against the encoder's own library, on patches from all over the slide."""
    rows = np.linspace(0, len(features) - 1, 64, dtype=int)
    with wsi_npc.open_slide(slide) as opened:
        np.save("patches.npy", [patch.pixels for number, patch in enumerate(opened.patches()) if number in rows])
    rate = peer_rate(sys.executable, "plain", "patches.npy", name)
    ours, theirs = features.take(rows), np.load("features.npy")
    return rate, np.min((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("encoders", nargs="+", choices=["resnet18", "resnet50", "dinov2-small"])
    parser.add_argument("--lazyslide", metavar="PYTHON")
    parser.add_argument("--tissue-mm2", type=int, default=50)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    enter(args.work)
    options = f"--mpp 0.5 --objective 20 --tissue-mm2 {args.tissue_mm2}"
    slide = made_slide(args.shared, f"svs20-{args.tissue_mm2}.svs", options)
    ours = "Encoder", "Runs in", "Patches", "Seconds", "CPU seconds", "Peak MB", "Patches/s"
    header(*ours, *([] if args.no_peers else ["Plain loop", "Ratio", "Least cosine", "LazySlide"]))
    for name in args.encoders:
        timed(sys.executable, "-c", f"from wsi_npc.runtimes.embedder import Embedder; Embedder({name!r}, device='cpu')")
        timing, cpu_seconds, features = embedded(slide, name)
        rate = len(features) / timing.seconds
        cells = [name, features.precision, len(features), timing.seconds, cpu_seconds, round(timing.peak_mb), rate]
        if not args.no_peers:
            plain, cosine = least_cosine(features, slide, name)
            lazy = peer_rate(args.lazyslide, "lazyslide", slide, name) if args.lazyslide else "–"
            cells += [plain, f"{rate / plain:.1f}×", f"{cosine:.4f}", lazy]
        row(*cells)
