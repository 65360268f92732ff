import logging
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import wsi_npc
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.splits import CohortSlide, SplitOptions, keep_split, read_split
from wsi_npc.errors import InputError, LeakError

PATH, HISTORY = Path("splits.csv"), Path(".splits.csv.json")


def slide(number, patient=None, site=None, data=None):
    record = SlideRecord(f"s{number}", patient or f"{number:03}", "xy"[number % 2], site or f"h{number % 3}")
    return CohortSlide(record, np.array([0, 0, 1, -1]), data or f"data{number}", np.full(4, number % 3))


def cohort(size):
    return [slide(number) for number in range(size)]


def keep(slides, options=None, **more):
    return keep_split(PATH, slides, ("a", "b"), options, **more)


def places(split, slide_id):
    return [(row.fold, row.split) for row in split.rows if row.slide_id == slide_id]


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        SplitOptions(),
        SplitOptions("slide", (0.5, 0, 0.5), seed=3),
        SplitOptions(folds=3),
        SplitOptions("site"),
        SplitOptions("site", (0.4, 0.3, 0.3)),
        SplitOptions("patch"),
        SplitOptions("patch", folds=2),
        SplitOptions("folder"),
    ],
    ids=str,
)
def test_a_grown_split_keeps_every_row_and_its_balance(options, recorded):
    before = keep(cohort(24), options)
    text = PATH.read_bytes()
    if not recorded:
        HISTORY.unlink()
    after = keep(cohort(48))
    assert PATH.read_bytes().startswith(text) and read_split(PATH) == after == keep(cohort(48))

    def sizes(split):
        return Counter((row.fold, row.split, int(row.slide_id[1:]) % 2 * (not split.by_patch)) for row in split.rows)

    assert len(after.rows) == 2 * len(before.rows)
    assert dict(sizes(after)) == pytest.approx({key: 2 * size for key, size in sizes(before).items()}, abs=1)
    if options.by in ("site", "folder"):
        tested = {(row.fold, int(row.slide_id[1:]) % 3) for row in after.rows if row.split == "test"}
        assert len(tested) == max(1, len(after.folds))


@pytest.mark.parametrize("folds", [None, 3])
def test_new_slides_follow_their_patient_or_their_copy(folds):
    keep(cohort(8), SplitOptions(folds=folds))
    new = [slide(10 + n, patient=f"{n}.0") for n in range(4)] + [slide(20 + n, data=f"data{n}") for n in range(4)]
    after = keep(cohort(8) + new)
    assert all(places(after, f"s{n}") == places(after, f"s{10 + n}") == places(after, f"s{20 + n}") for n in range(4))


def test_a_new_site_gets_a_fold_of_its_own():
    keep(cohort(12), SplitOptions("site"))
    after = keep([*cohort(12), slide(12, site="new"), slide(13, site="new")])
    assert set(after.select(3).members("test")) == {"s12", "s13"}
    assert Counter(row.fold for row in after.rows) == dict.fromkeys(range(4), 14)
    assert Counter(row.slide_id for row in after.rows if row.split == "test").most_common(1)[0][1] == 1


def test_edits_columns_and_deleted_rows_outlive_growth(caplog):
    caplog.set_level(logging.INFO)
    keep(cohort(4))
    edited = "\ufeffNote;Split;Slide;Patient\r\nfaint, é;Testing;s0;0\r\n;train;s1;1\r\n;train;s3;3".encode()
    PATH.write_bytes(edited)
    keep(cohort(4))
    assert PATH.read_bytes() == edited
    after = keep(cohort(5))
    assert PATH.read_bytes() == edited + b"\r\n;val;s4;004\r\n"
    assert not places(after, "s2") and "rows were deleted: s2" in caplog.text


def test_a_grown_split_keeps_its_encoding():
    PATH.write_text(text := "slide\tsplit\tnote\ns0\ttrain\t癌\n", "utf-16")
    keep(cohort(2))
    assert PATH.read_text("utf-16") == text + "s1\tval\t\n"


def test_a_new_slide_that_joins_two_subsets_is_refused():
    PATH.write_text(text := "slide,split\ns0,train\ns1,test\n")
    with pytest.raises(LeakError):
        keep([*cohort(2), slide(2, patient="000", data="data1")])
    assert PATH.read_text() == text


@pytest.mark.parametrize("other", [SplitOptions(seed=1), SplitOptions(folds=3), SplitOptions("patch")], ids=str)
def test_other_options_need_overwrite(other):
    before = keep(cohort(12))
    with pytest.raises(InputError, match="--overwrite"):
        keep(cohort(13), other)
    assert set(before.rows) < set(keep(cohort(13), SplitOptions()).rows)


def test_overwrite_says_how_many_patients_left_test(caplog):
    before = set(keep(cohort(12)).members("test"))
    after = set(keep(cohort(13), SplitOptions(seed=1), overwrite=True).members("test"))
    assert f"{len(before - after)} of the 3 test patients left" in caplog.text


def test_plain_split_grows_with_a_manifest():
    for size in (6, 9):
        Path("m.csv").write_text("slide,patient\n" + "".join(f"s{n},p{n}\n" for n in range(size)))
        counts = wsi_npc.split(manifest="m.csv", folds=3 if size == 6 else None)
    assert [count.slides for count in counts if count.subset == "test"] == [3, 3, 3]
