"""Keeping a cohort's split file: making it, adding to it, or replacing it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wsi_npc.cohort.names import id_key, listing, patient_key
from wsi_npc.cohort.splits.csv_file import append_rows, check_csv_path, read_split, write_split
from wsi_npc.cohort.splits.folders import folder_split, folders_leak
from wsi_npc.cohort.splits.growing import evident_options, fitted_to, rows_to_add
from wsi_npc.cohort.splits.history import History, read_history, write_history
from wsi_npc.cohort.splits.making import make_split
from wsi_npc.cohort.splits.values import CohortSlide, Split, SplitOptions
from wsi_npc.errors import InputError

log = logging.getLogger(__name__)


def keep_split(
    path: Path,
    slides: Sequence[CohortSlide],
    classes: Sequence[str],
    options: SplitOptions | None,
    *,
    slides_known: bool = True,
    overwrite: bool = False,
) -> Split:
    """Bring the file up to date with the cohort. Without `options`, a split that exists goes on as it was made.

    `slides_known` is false for imported patches whose groups are mere containers.
    """
    check_csv_path(path)
    if options and options.by == "folder" and (options.fractions or options.folds):
        raise InputError("--by folder keeps the imported split, so it takes neither --fractions nor --folds.")
    if path.exists() and not overwrite:
        return _grow(path, slides, classes, options)
    options = options or SplitOptions()
    if options.by == "folder":
        made = folder_split(slides, by_patch=folders_leak(slides) or not slides_known)
    elif not slides_known and options.by != "patch":
        raise InputError(
            "The store does not know its patches' slides or patients. Import again with --slide-id, then give "
            "--manifest or --by slide; or accept inflated scores with --by patch or --by folder."
        )
    else:
        made = make_split(
            slides, classes, by=options.by, fractions=options.fractions, folds=options.folds, seed=options.seed
        )
    tested_before = _tested_in_file(path)
    write_split(made, path, overwrite)
    write_history(path, History(options=options, slides=tuple(slide.record.slide_id for slide in slides)))
    _report_who_left_test(tested_before, _tested(made), slides)
    return made


def _grow(path: Path, slides: Sequence[CohortSlide], classes: Sequence[str], asked: SplitOptions | None) -> Split:
    history = read_history(path)
    kept = fitted_to(read_split(path), slides)
    options = _options_to_go_on_with(path, kept, slides, history.options, asked)
    listed, known = {row.slide_id for row in kept.rows}, set(history.slides)
    slide_ids = {slide.record.slide_id for slide in slides}
    left_out, new = (slide_ids - listed) & known, slide_ids - listed - known
    if new:
        added = rows_to_add(kept, [s for s in slides if s.record.slide_id not in left_out], classes, options)
        kept = fitted_to(Split((*kept.rows, *added)), slides)
        append_rows(added, path)
        log.info("Kept every assignment in %s, and placed %d new slides: %s.", path, len(new), listing(sorted(new)))
    else:
        log.info("Kept %s as it is: there are no new slides. --overwrite makes a fresh split.", path)
    if left_out:
        log.info("Still left out, since their rows were deleted: %s.", listing(sorted(left_out)))
    if not slide_ids <= known:
        write_history(path, History(options=history.options, slides=tuple(sorted(known | slide_ids))))
    return kept


def _options_to_go_on_with(
    path: Path, kept: Split, slides: Sequence[CohortSlide], recorded: SplitOptions | None, asked: SplitOptions | None
) -> SplitOptions:
    evident = evident_options(kept, slides)
    if recorded and not _could_have_made(recorded, kept):  # the file was replaced by hand
        recorded = None
    if asked is None:
        return recorded or evident
    parts_sites = asked.by == "site" and evident.by != "site"
    if asked == recorded:
        return asked
    if recorded is None and _could_have_made(asked, kept) and not parts_sites:
        log.warning("How %s was made is not recorded, so %s applies only to new slides.", path, asked)
        return asked
    raise InputError(
        f"{path} already holds a different split{f' ({recorded})' if recorded else ''}. Replace it with --overwrite, "
        "change --out, or give no options to keep it and add new slides."
    )


def _could_have_made(options: SplitOptions, split: Split) -> bool:
    if options.by == "folder":
        return not split.folds
    if options.by == "site" and not options.folds and not options.fractions:
        folds_fit = len(split.folds) > 1
    else:
        folds_fit = len(split.folds) == (options.folds or 0)
    return folds_fit and split.by_patch == (options.by == "patch")


_Tested = set[tuple[str, int | None]]  # slides and the folds that test them


def _tested(split: Split) -> _Tested:
    return {(id_key(row.slide_id), row.fold) for row in split.rows if row.split == "test"}


def _tested_in_file(path: Path) -> _Tested:
    try:
        return _tested(read_split(path))
    except InputError:  # there is none, or it is being replaced because it is damaged
        return set()


def _report_who_left_test(before: _Tested, after: _Tested, slides: Sequence[CohortSlide]) -> None:
    records = (slide.record for slide in slides)
    patients = {id_key(record.slide_id): patient_key(record.patient_id or record.slide_id) for record in records}
    tested = {patients[slide] for slide, _ in before if slide in patients}
    moved = {patients[slide] for slide, _ in before - after if slide in patients}
    if moved:
        log.warning(
            "%d of the %d test patients left their test set. A model that was tuned or trained with the old split "
            "cannot be tested fairly with the new one.",
            len(moved),
            len(tested),
        )
    elif tested:
        log.info("No patient left test.")
