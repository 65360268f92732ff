"""Finding slides in a manifest."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.cohort.manifest import Manifest, SlideRecord, read_manifest
from wsi_npc.settings import StrPath


def listed_record(manifest: Manifest, slide_id: str) -> SlideRecord | None:
    """A slide's row, under the slide's own spelling of its ID."""
    row = manifest.find(slide_id)
    return row and replace(row, slide_id=slide_id)


def manifest_records(
    manifest: StrPath | None, columns: Mapping[str, str] | None, slide_ids: Collection[str]
) -> dict[str, SlideRecord]:
    """The row of every one of these slides. Empty without a manifest."""
    return {} if manifest is None else read_manifest(Path(manifest), columns).records_of(slide_ids)
