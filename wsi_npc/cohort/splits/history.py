"""What a split's CSV cannot say: how it was made, and which slides it has had."""

from pathlib import Path

from pydantic import ValidationError

from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.splits.values import SplitOptions
from wsi_npc.errors import InputError
from wsi_npc.files import write_atomically
from wsi_npc.schema import Strict


class History(Strict):
    """One of `slides` that has no row was left out on purpose. `options` are None for a split made elsewhere."""

    options: SplitOptions | None = None
    slides: tuple[str, ...] = ()


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def read_history(split_path: Path) -> History:
    path = _beside(split_path)
    if not path.exists():
        return History()
    try:
        return History.model_validate_json(read_bytes(path))
    except ValidationError as error:
        raise InputError(
            f"{path}, which records how {split_path} was made, is damaged. Delete it; slides without a row then "
            "count as new."
        ) from error


def write_history(split_path: Path, history: History) -> None:
    write_atomically(_beside(split_path), history.model_dump_json())
