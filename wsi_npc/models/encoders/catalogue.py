"""The names that a recipe's `model` takes, as data. To offer another encoder, add a line here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from wsi_npc.files import file_digest
from wsi_npc.models.architecture import BackboneSpec, Family, Normalisation

HUB_PREFIX, LOCAL_PREFIX = "hf-hub:", "local-dir:"
IMAGENET = Normalisation(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])

DSR_VGG_VARIANTS: dict[str, dict[str, JsonValue]] = {
    "dsr-vgg": {},
    "dsr-vgg-no-shortcut": {"shortcut": False},
    "dsr-vgg-plain-conv": {"separable": False},
}
TIMM_NAMES = {
    "vgg16": "vgg16.tv_in1k",
    "mobilenet": "mobilenetv1_100.ra4_e3600_r224_in1k",
    "mobilenet-v2": "mobilenetv2_100.ra_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "swin-t": "swin_tiny_patch4_window7_224.ms_in1k",
    "convnext-t": "convnext_tiny.fb_in1k",
    "densenet201": "densenet201.tv_in1k",
    "inception-v3": "inception_v3.tv_in1k",
    "xception": "legacy_xception.tf_in1k",
}
OTHER_FAMILIES: dict[str, Family] = {"shufflenet-v2": "shufflenet", "nasnet-mobile": "nasnet"}


@dataclass(frozen=True)
class HubEncoder:
    """A repository, and what its authors' loading code adds to its config.json.

    `signature` is an architecture and a feature width that only this encoder has; it recognises a renamed copy.
    """

    repository: str
    arguments: dict[str, JsonValue] = field(default_factory=dict)
    normalisation: Normalisation | None = None
    signature: tuple[str, int] | None = None


_H_OPTIMUS = Normalisation(mean=[0.707223, 0.578729, 0.703617], std=[0.211883, 0.230117, 0.177517])
HUB_ENCODERS = {
    "dinov2-small": HubEncoder("facebook/dinov2-small"),
    "phikon": HubEncoder("owkin/phikon"),
    "phikon-v2": HubEncoder("owkin/phikon-v2"),
    "uni": HubEncoder("MahmoodLab/UNI"),
    "uni2-h": HubEncoder(
        "MahmoodLab/UNI2-h",
        {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334},
        signature=("vit_giant_patch14_224", 1536),
    ),
    "virchow": HubEncoder("paige-ai/Virchow"),
    "virchow2": HubEncoder("paige-ai/Virchow2"),
    "h-optimus-0": HubEncoder("bioptimus/H-optimus-0", normalisation=_H_OPTIMUS),
    "h-optimus-1": HubEncoder("bioptimus/H-optimus-1", normalisation=_H_OPTIMUS),
}
NAMES = [*DSR_VGG_VARIANTS, *OTHER_FAMILIES, *TIMM_NAMES, *HUB_ENCODERS]


def named_backbone(name: str) -> BackboneSpec:
    """A backbone that needs no config file. Any name that is not ours is taken for timm's."""
    if name in DSR_VGG_VARIANTS:
        return BackboneSpec(name=name, family="dsr-vgg", architecture="dsr-vgg", arguments=DSR_VGG_VARIANTS[name])
    return BackboneSpec(name=name, family=OTHER_FAMILIES.get(name, "timm"), architecture=TIMM_NAMES.get(name, name))


def hub_encoder(name: str) -> HubEncoder | None:
    if not name.startswith(HUB_PREFIX):
        return HUB_ENCODERS.get(name.lower())
    repository = name.removeprefix(HUB_PREFIX)
    known = {encoder.repository.lower(): encoder for encoder in HUB_ENCODERS.values()}
    return known.get(repository.lower(), HubEncoder(repository))


def local_folder(name: str) -> Path | None:
    """The folder that a name stands for. A model's name wins over a folder's; `./NAME` is always the folder."""
    if name.startswith(LOCAL_PREFIX):
        return Path(name.removeprefix(LOCAL_PREFIX)).expanduser()
    if name in NAMES or not Path(name).is_dir():
        return None
    if Path(name).name == name:
        import timm

        if timm.is_model(name):
            return None
    return Path(name)


def folder_digests(folder: Path) -> dict[str, str]:
    """Of the files that an encoder could be read from."""
    suffixes = {".json", ".safetensors", ".bin", ".pth", ".pt"}
    return {path.name: file_digest(path) for path in folder.glob("*") if path.suffix in suffixes and path.is_file()}


def weights_digests(files: Iterable[str]) -> list[str]:
    """What stands for weights files wherever a path may not be kept."""
    paths = [Path(file).expanduser() for file in files]
    return [file_digest(path) if path.is_file() else "" for path in paths]
