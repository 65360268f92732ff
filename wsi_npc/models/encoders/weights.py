"""Weights files. A network gets all of its weights from one, or none."""

import re
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from wsi_npc.errors import InputError

State = dict[str, Tensor]

_OUR_KEY = re.compile(r"backbones\.(\d+)\.(.+)")
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model")


def export_weights(model: nn.Module, path: Path) -> None:
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    path.write_bytes(safetensors.torch.save(tensors))


def read_state(path: Path) -> State:
    """A safetensors file or a PyTorch checkpoint. No code in it is run."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and `weights` takes a file. Name a folder with --set model={path}.")
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist. Correct `weights` in the recipe.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, "cpu", weights_only=True)
        content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), dict)), content)
        return {key.removeprefix("module."): value for key, value in content.items() if isinstance(value, Tensor)}
    except Exception as error:  # Each reader has its own types.
        raise InputError(
            f"{path} is damaged, or holds something other than weights ({type(error).__name__}). "
            "Give a .safetensors file or a saved state_dict, or copy it again."
        ) from error


def our_backbones(state: State) -> list[State]:
    """Each backbone's part of one of our own models' weights. Empty for anyone else's."""
    parts: dict[int, State] = {}
    for key, value in state.items():
        if found := _OUR_KEY.fullmatch(key):
            parts.setdefault(int(found[1]), {})[found[2]] = value
    return [parts[number] for number in sorted(parts)]


def misfit(network: nn.Module, state: State, spare: Iterable[str] = ()) -> str | None:
    """Why these are not this network's weights. Those of a removed classifier, or under `spare`, may be left over."""
    own = network.state_dict()
    needed = [key for key in own if not key.endswith("num_batches_tracked")]
    if missing := [key for key in needed if key not in state]:
        return f"it lacks {len(missing)} of {len(needed)} tensors, such as {missing[0]}"
    if other := [key for key in needed if state[key].shape != own[key].shape]:
        return f"its {other[0]} is {tuple(state[other[0]].shape)}, not {tuple(own[other[0]].shape)}"
    parts = {key.partition(".")[0] for key in own}
    classifiers = tuple(f"{name}." for name in spare)
    extra = [key for key in state.keys() - own.keys() if key.partition(".")[0] in parts]
    if extra := sorted(key for key in extra if not key.startswith(classifiers)):
        return f"it has {len(extra)} tensors too many, such as {extra[0]}"
    return None
