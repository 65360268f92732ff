"""Downloads from the Hugging Face hub, and what to say when one fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsi_npc.errors import InputError

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # the first that a repository has is used
_OFFLINE_ADVICE = "On an offline machine, run `wsi-npc fetch-encoder {name}` elsewhere and name the folder it writes."


def download(repository: str, *, weights: bool) -> Path:
    """The folder in the hub's cache that holds a repository's configs and weights. It may end in @REVISION."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    name, _, revision = repository.partition("@")

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file, revision=revision or None))

    def has(file: str) -> bool:
        try:
            return fetch(file).exists()
        except EntryNotFoundError:
            return False

    folder = fetch(CONFIG).parent
    has(PREPROCESSOR)
    if weights and not any(has(file) for file in WEIGHT_FILES):
        fetch(WEIGHT_FILES[0])  # raises the reason
    return folder


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever goes wrong while an encoder is fetched and built into a message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Hubs, HTTP clients and each library of networks raise their own types.
        raise InputError(_explanation(name, error)) from error


def _explanation(name: str, error: BaseException) -> str:
    from huggingface_hub import errors

    reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{name} is gated. Ask for access on its page at huggingface.co, then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError | errors.HFValidationError):
        return f"The hub has no {name}, or it is private. Check the spelling; for a private one, run `hf auth login`."
    if isinstance(error, errors.LocalEntryNotFoundError):
        refusal = error.__cause__
        if isinstance(refusal, errors.HfHubHTTPError):
            return _explanation(name, refusal)
        return f"The hub cannot be reached to download {name}. {_OFFLINE_ADVICE.format(name=name)}"
    if isinstance(error, errors.EntryNotFoundError):
        return f"The repository of {name} lacks {CONFIG} or {' and '.join(WEIGHT_FILES)}, so it is not an encoder."
    if isinstance(error, errors.HfHubHTTPError):
        return (
            f"The hub, or a proxy on the way, refused {name} with status {error.response.status_code}. "
            f"Check your token's permissions. {_OFFLINE_ADVICE.format(name=name)}"
        )
    if isinstance(error, OSError):
        return f"Cannot get {name}'s pretrained weights ({reason}). {_OFFLINE_ADVICE.format(name=name)}"
    return f"Cannot build {name} ({reason})."
