"""Prints a peer's patches a second, in the peer's own environment: embed_peers.py plain|lazyslide INPUT ENCODER.

`plain` takes an array of patches, and leaves its features in features.npy. `lazyslide` takes a slide.
"""

import sys
import tempfile
import time

import numpy as np
import torch

BATCH, PATCHES = 32, 64
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FirstToken(torch.nn.Module):
    def __init__(self, repository):
        import transformers

        super().__init__()
        self.network = transformers.AutoModel.from_pretrained(repository)

    def forward(self, images):
        return self.network(images).pooler_output


def network(name):
    import timm

    if name == "dinov2-small":
        return FirstToken("facebook/dinov2-small").eval()
    return timm.create_model(name, pretrained=True, num_classes=0).eval()


@torch.inference_mode()
def plain(patches, name):
    model, images = network(name), (np.load(patches) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    batches = torch.from_numpy(images).float().permute(0, 3, 1, 2).contiguous().split(BATCH)
    model(batches[0][:4])
    start = time.perf_counter()
    features = torch.cat([model(batch) for batch in batches])
    seconds = time.perf_counter() - start
    np.save("features.npy", features.numpy())
    return len(features) / seconds


def lazyslide(slide, name):
    import lazyslide as zs
    from torchvision.transforms import Compose, Normalize, ToTensor

    transform = Compose([ToTensor(), Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    with tempfile.TemporaryDirectory() as scratch:
        model, wsi = network(name), zs.open_wsi(slide, store=scratch)
        zs.pp.find_tissues(wsi)
        zs.pp.tile_tissues(wsi, 224, mpp=0.5)
        tiles = wsi.shapes["tiles"]
        for count in (4, PATCHES):  # the first run warms it up
            wsi.shapes["tiles"] = tiles.iloc[:count]
            start = time.perf_counter()
            zs.tl.feature_extraction(
                wsi, model, model_name=f"run{count}", transform=transform, device="cpu", pbar=False
            )
        return PATCHES / (time.perf_counter() - start)


if __name__ == "__main__":
    peer, source, encoder = sys.argv[1:]
    print({"plain": plain, "lazyslide": lazyslide}[peer](source, encoder))
