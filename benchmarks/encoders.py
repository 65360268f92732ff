"""What reduced precision does to an encoder's speed, its features and a linear probe, on Kather's patches.

python benchmarks/encoders.py resnet50 dinov2-small
"""

import re
import time
from functools import partial

import cv2
import numpy as np
import torch
from common import arguments, header, row
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from wsi_npc.machine import threaded_map
from wsi_npc.runtimes.embedder import Embedder, EncoderRequest
from wsi_npc.runtimes.features import cosines
from wsi_npc.tiling.resize import resized

EVERY, PLAIN_BATCH = 4, 32


def kather(folder):
    """Patches, their classes and their slides. Empty glass is left out, since only one slide has it."""
    files = [path for path in sorted(folder.glob("*/*.jpg")) if "EMPTY" not in path.parent.name][::EVERY]
    patches = np.stack([resized(cv2.imread(path, cv2.IMREAD_COLOR_RGB), 224, 224) for path in files])
    slides = [re.search(r"HE-(\d\d)", path.name)[1] for path in files]
    return patches, np.array([path.parent.name for path in files]), slides


def cpu_timed(work, patches):
    """The result, and CPU milliseconds per patch, which other work on the machine hardly changes."""
    started = time.process_time()
    result = work(patches)
    return result, 1000 * (time.process_time() - started) / len(patches)


def on_all_cores(extractor, patches):
    return np.concatenate(list(threaded_map(extractor, patches[:, None])))


@torch.inference_mode()
def plain_pytorch(encoder, patches):
    return encoder(torch.from_numpy(patches).permute(0, 3, 1, 2).contiguous() / 255).numpy()


def probe_accuracy(features, labels, slides):
    probe = make_pipeline(StandardScaler(), RidgeClassifier(1000))
    return np.mean(cross_val_predict(probe, features, labels, groups=slides, cv=LeaveOneGroupOut()) == labels)


def report(name, patches, labels, slides):
    encoder = EncoderRequest.named(name).load()
    plain_pytorch(encoder, patches[:2])
    reference, plain_ms = cpu_timed(lambda batch: plain_pytorch(encoder, batch), patches[:PLAIN_BATCH])
    row(name, "PyTorch fp32, batch 32", plain_ms, "", "", "", "")
    for precision in ("fp32", "auto"):
        extractor = Embedder(name, precision, "cpu").extractor(len(patches), patches.__getitem__)
        features, ms = cpu_timed(partial(on_all_cores, extractor), patches)
        similar = cosines(features[: len(reference)], reference)
        if precision == "fp32":
            reference = features
        agreement = f"{similar.min():.4f}", f"{np.median(similar):.4f}"
        row(
            name,
            extractor.precision,
            ms,
            f"{plain_ms / ms:.1f}×",
            *agreement,
            100 * probe_accuracy(features, labels, slides),
        )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("encoders", nargs="+")
    args = parser.parse_args()
    data = kather(args.shared / "data/kather2016")
    header("Encoder", "Runs in", "CPU ms a patch", "Ratio", "Least cosine", "Median cosine", "Probe's accuracy, %")
    for name in args.encoders:
        report(name, *data)
    print(f"\n{len(data[0])} patches")
