"""Adding a cohort's new slides to a split that people may have edited."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.splits.checking import check_folds
from wsi_npc.cohort.splits.folders import folder_split
from wsi_npc.cohort.splits.making import make_split
from wsi_npc.cohort.splits.units import linked_units
from wsi_npc.cohort.splits.values import CohortSlide, Split, SplitOptions, SplitRow
from wsi_npc.errors import InputError


def fitted_to(split: Split, slides: Sequence[CohortSlide]) -> Split:
    """The split with these slides' IDs. It is refused if it leaks, or names slides or patches that are not there."""
    fingerprints = {slide.record.slide_id: slide.fingerprint for slide in slides if slide.fingerprint}
    checked = check_folds(split, [slide.record for slide in slides], fingerprints)
    sizes = {slide.record.slide_id: slide.patches for slide in slides}
    if gone := {row.slide_id for row in checked.rows if row.patch is not None and row.patch >= sizes[row.slide_id]}:
        raise InputError(
            f"The split names patches that {listing(sorted(gone))} do not have. Make a new one with --overwrite."
        )
    return checked


def rows_to_add(
    kept: Split, slides: Sequence[CohortSlide], classes: Sequence[str], options: SplitOptions
) -> list[SplitRow]:
    """Rows for those of `slides` that `kept` lacks. With a fold for each site, a new site adds a fold."""
    patients = {row.slide_id: row.patient_id for row in kept.rows}
    slides = [_with_patient(slide, patients.get(slide.record.slide_id)) for slide in slides]
    new = [slide for slide in slides if slide.record.slide_id not in patients]
    if options.by == "folder":
        made = folder_split(new, kept.by_patch)
    else:
        folds, fractions = len(kept.folds) or None, options.fractions
        if options.by == "site" and options.folds is None and fractions is None:
            old_sites = {_site(slide) for slide in slides if slide.record.slide_id in patients}
            folds = folds and folds + len({_site(slide) for slide in new} - old_sites)
        if not folds and not fractions and options.by == "site":
            fractions = _shares(kept)
        made = make_split(
            slides, classes, by=options.by, fractions=fractions, folds=folds, seed=options.seed, kept=kept
        )
    return [row for row in made.rows if row.slide_id not in patients or row.fold not in (None, *kept.folds)]


def _with_patient(slide: CohortSlide, patient_id: str | None) -> CohortSlide:
    return replace(slide, record=replace(slide.record, patient_id=slide.record.patient_id or patient_id))


def _site(slide: CohortSlide) -> str:
    return id_key(slide.record.site or "")


def _shares(split: Split) -> tuple[float, float, float]:
    rows = Counter(row.split for row in split.rows)
    return rows["train"] / rows.total(), rows["val"] / rows.total(), rows["test"] / rows.total()


def evident_options(split: Split, slides: Sequence[CohortSlide]) -> SplitOptions:
    """The options that a split shows by its own shape, for one whose making is not recorded."""
    listed = {row.slide_id for row in split.rows}
    slides = [slide for slide in slides if slide.record.slide_id in listed]
    options = SplitOptions(fractions=_shares(split), folds=len(split.folds) or None)
    if _follows_folders(split, slides):
        return SplitOptions("folder")
    if split.by_patch:
        return replace(options, by="patch")
    if _keeps_sites_whole(split, slides):
        fold_per_site = len(split.folds) == len({_site(slide) for slide in slides})
        return SplitOptions("site") if fold_per_site else replace(options, by="site")
    return options if all(row.patient_id for row in split.rows) else replace(options, by="slide")


def _follows_folders(split: Split, slides: Sequence[CohortSlide]) -> bool:
    if any(slide.folder_subsets is None for slide in slides):
        return False
    given = {(row.slide_id, row.split, row.fold, row.patch) for row in folder_split(slides, split.by_patch).rows}
    return all((row.slide_id, row.split, row.fold, row.patch) in given for row in split.rows)


def _keeps_sites_whole(split: Split, slides: Sequence[CohortSlide]) -> bool:
    sites = {slide.record.slide_id: _site(slide) for slide in slides}
    patients = len(set(linked_units(slides).tolist()))
    if not all(sites.values()) or not 1 < len(set(sites.values())) < patients:
        return False
    # A fold's validation patients come from its training sites.
    places = {(sites[row.slide_id], row.fold, row.split == "test" if split.folds else row.split) for row in split.rows}
    return len(places) == len({(site, fold) for site, fold, _ in places})
