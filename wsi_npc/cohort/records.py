"""Finding slides in a manifest."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.cohort.manifest import Manifest, SlideRecord, read_manifest
from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.settings import StrPath


def listed_record(manifest: Manifest, slide_id: str) -> SlideRecord | None:
    """A slide's row, under the slide's own spelling of its ID."""
    row = manifest.find(slide_id)
    return row and replace(row, slide_id=slide_id)


def unlisted_error(path: StrPath, slide_ids: Collection[str]) -> InputError:
    return InputError(f"{path} gives no patient for {listing(slide_ids)}. Add a row for each of these slides.")


def manifest_records(
    manifest: StrPath | None, columns: Mapping[str, str] | None, slide_ids: Collection[str]
) -> dict[str, SlideRecord]:
    """The row of every one of these slides. Empty without a manifest."""
    if manifest is None:
        return {}
    rows = read_manifest(Path(manifest), columns)
    found = {name: record for name in slide_ids if (record := listed_record(rows, name))}
    if missing := [name for name in slide_ids if name not in found]:
        raise unlisted_error(manifest, missing)
    return found
