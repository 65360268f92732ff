"""What the workflows need to know about who is who."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.cohort.manifest import SlideRecord, read_manifest
from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.settings import StrPath


def manifest_records(
    manifest: StrPath | None, columns: Mapping[str, str] | None, slide_ids: Collection[str]
) -> dict[str, SlideRecord]:
    """Each slide's row, under the slide's own spelling of its ID. Empty without a manifest."""
    if manifest is None:
        return {}
    rows = read_manifest(Path(manifest), columns)
    found = {name: rows.find(name) for name in slide_ids}
    if missing := [name for name, record in found.items() if record is None]:
        raise InputError(f"{manifest} gives no patient for {listing(missing)}. Add a row for each of these slides.")
    return {name: replace(record, slide_id=name) for name, record in found.items() if record}
