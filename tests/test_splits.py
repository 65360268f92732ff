import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.splits import (
    CohortSlide,
    Split,
    SplitRow,
    SubsetCount,
    check_split,
    make_split,
    read_split,
    summarise_split,
    write_split,
)
from wsi_npc.errors import InputError, LeakError
from wsi_npc.settings import SUBSETS

CLASSES = ("a", "b", "c")
STORE = [SlideRecord("007", "P1"), SlideRecord("Two", "P1"), SlideRecord("three", "P2"), SlideRecord("four")]


def labels_of(counts):
    return np.repeat(np.arange(len(counts)), counts)


def cohort(counts, sites=1):
    return [
        CohortSlide(SlideRecord(f"s{index}", f"p{index}", site=f"h{index % sites}"), labels_of(row))
        for index, row in enumerate(counts)
    ]


def held(split, counts, subset):
    return np.array(counts)[[int(slide_id[1:]) for slide_id in split.members(subset)]].sum(axis=0)


def typed(tmp_path, text):
    (tmp_path / "splits.csv").write_text(text, encoding="utf-8")
    return read_split(tmp_path / "splits.csv")


patch_counts = st.tuples(*[st.sampled_from([0, 0, 1, 5, 390])] * 3)


@st.composite
def cohorts(draw):
    patients = draw(st.lists(st.lists(patch_counts, min_size=1, max_size=3), min_size=6, max_size=50))
    return [
        CohortSlide(
            SlideRecord(f"{patient}.{slide}", f"{'pP'[slide % 2]}{patient}", "xy"[patient % 2], f"h{patient % 3}"),
            labels_of(counts),
        )
        for patient, slides in enumerate(patients)
        for slide, counts in enumerate(slides)
    ]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    cohorts(),
    st.sampled_from(["patient", "slide", "site"]),
    st.sampled_from([None, (0.8, 0, 0.2), (0.98, 0.01, 0.01)]),
    st.sampled_from([None, 2, 3]),
    st.integers(0, 2**40),
)
def test_no_patient_is_in_two_subsets_and_no_slide_is_lost(slides, by, fractions, folds, seed):
    split = make_split(slides, CLASSES, by=by, fractions=fractions, folds=folds, seed=seed)
    slide_ids = sorted(slide.record.slide_id for slide in slides)
    for fold in split.folds or [None]:
        rows = split.select(fold).rows
        assert sorted(row.slide_id for row in rows) == slide_ids
        assert set(Counter(patient for patient, _ in {(r.patient_id.lower(), r.split) for r in rows}).values()) == {1}
        assert len({row.split for row in rows}) == (2 if fractions and not fractions[1] else 3)
    if split.folds:
        assert sorted(row.slide_id for row in split.rows if row.split == "test") == slide_ids
    reordered = [CohortSlide(slide.record, 2 - slide.patch_labels) for slide in reversed(slides)]
    assert make_split(reordered, CLASSES[::-1], by=by, fractions=fractions, folds=folds, seed=seed) == split


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(patch_counts, min_size=3, max_size=7), st.integers(0, 99))
def test_classes_reach_train_then_test_then_val_whenever_they_can(counts, seed):
    present = np.array(counts) > 0
    places = np.array([p for p in itertools.product(range(3), repeat=len(counts)) if len(set(p)) == 3])
    train, val, test = (((places == subset) @ present).sum(axis=1) for subset in range(3))
    split = make_split(cohort(counts), CLASSES, seed=seed)
    reached = tuple((held(split, counts, subset) > 0).sum() for subset in ("train", "test", "val"))
    assert reached == max(zip(train, test, val, strict=True))


def test_a_class_in_two_patients_goes_to_train_and_test_with_a_warning(caplog):
    counts = [(780, 9, 0)] * 5 + [(780, 9, 30), (780, 9, 10)]
    split = make_split(cohort(counts), CLASSES)
    assert [held(split, counts, subset)[2] for subset in SUBSETS] == [30, 0, 10]
    assert caplog.messages == ["Class 'c' is found in 2 of the patients, and is absent from val."]


def test_folds_are_balanced_at_least_as_well_as_by_scikit_learn():
    ours, theirs = [], []
    for seed in range(10):
        counts = np.ceil(np.random.default_rng(seed).lognormal(0, 1, (12, 3)) * (156, 30, 2)).astype(int)
        split = make_split(cohort(counts), CLASSES, folds=3, seed=seed)
        ours.append([held(split.select(fold), counts, "test") / counts.sum(axis=0) for fold in split.folds])
        labels, groups = np.concatenate([labels_of(row) for row in counts]), labels_of(counts.sum(axis=1))
        tests = [test for _, test in StratifiedGroupKFold(3).split(labels, labels, groups)]
        theirs.append([np.bincount(labels[test], minlength=3) / counts.sum(axis=0) for test in tests])
    assert np.std(ours, axis=1).mean() <= np.std(theirs, axis=1).mean()


def test_a_large_manifest_is_balanced_by_slide_label_and_follows_the_seed():
    labels = ["rare"] * 3 + ["NPC"] * 1000 + ["benign"] * 8997
    slides = [CohortSlide(SlideRecord(f"s{i}", f"p{i}", label), None) for i, label in enumerate(labels)]
    split = make_split(slides, (), fractions=(70, 10, 20))
    counts = {(count.subset, count.name): count.slides for count in summarise_split(split, slides, ())}
    assert [counts[subset, "rare"] for subset in SUBSETS] == [1, 1, 1]
    assert [counts[subset, "NPC"] for subset in SUBSETS] == pytest.approx([700, 100, 200], abs=1)
    assert make_split(slides, (), fractions=(70, 10, 20), seed=1) != split


def test_other_seeds_give_other_test_sets_in_a_small_cohort():
    counts = np.ceil(np.random.default_rng(0).lognormal(0, 1, (12, 3)) * (156, 30, 2)).astype(int)
    assert len({tuple(make_split(cohort(counts), CLASSES, seed=seed).members("test")) for seed in range(10)}) >= 5


@pytest.mark.parametrize("seed", range(5))
def test_diagnoses_and_outlined_patients_are_balanced_together(seed):
    tumour_patches = [400, 100, 100, 100, 100] + [0] * 19
    slides = [
        CohortSlide(SlideRecord(f"s{n}", f"p{n}", "NPC" if n < 12 else "benign"), labels_of([patches]))
        for n, patches in enumerate(tumour_patches)
    ]
    split = make_split(slides, ["tumour"], seed=seed)
    numbers = [np.array([int(slide_id[1:]) for slide_id in split.members(subset)]) for subset in SUBSETS]
    assert (numbers[0] < 5).sum() in (2, 3)
    assert [((part < 12).sum(), (part >= 12).sum()) for part in numbers] == [(6, 6), (3, 3), (3, 3)]


@pytest.mark.parametrize("by", ["patient", "slide"])
@pytest.mark.parametrize("seed", range(5))
def test_copies_and_respelt_patients_stay_together(by, seed):
    linked = [("007", "x"), ("7.0", "y"), ("8", "y"), ("08", "z")]
    people = linked + [(f"p{n}", f"data{n}") for n in range(5)]
    slides = [CohortSlide(SlideRecord(f"s{n}", who), None, data) for n, (who, data) in enumerate(people)]
    assert len({row.split for row in make_split(slides, (), by=by, seed=seed).rows[:4]}) == 1


def test_a_split_that_parts_copies_is_refused(tmp_path):
    split = typed(tmp_path, "slide_id,split\nthree,train\nfour,test\n")
    assert check_split(split, STORE, fingerprints={"three": "x", "four": "y"}).members("test") == {"four": None}
    with pytest.raises(LeakError, match=r"\(four, three\) is in train and test"):
        check_split(split, STORE, fingerprints={"three": "x", "four": "x"})


def test_ids_that_excel_rounded_in_a_split_give_way_to_the_stores(tmp_path):
    split = typed(tmp_path, "slide_id,patient_id,split\na,1.23457E+11,train\nb,1.23457E+11,test\n")
    records = [SlideRecord("a", "123456789001"), SlideRecord("b", "123456789002")]
    assert [row.patient_id for row in check_split(split, records).rows] == ["123456789001", "123456789002"]
    with pytest.raises(InputError, match="rounded"):
        check_split(split, [SlideRecord("a"), SlideRecord("b")])


def test_by_site_leaves_one_hospital_out():
    split = make_split(cohort([(5, 5, 5)] * 9, sites=3), CLASSES, by="site")
    tested = {frozenset(split.select(fold).members("test")) for fold in split.folds}
    assert split.folds == (0, 1, 2)
    assert tested == {frozenset(f"s{index}" for index in range(site, 9, 3)) for site in range(3)}


def test_by_slide_needs_no_patients_but_respects_those_that_are_known(caplog):
    split = make_split([CohortSlide(record, None) for record in STORE], (), by="slide")
    assert {"007", "Two"} in [set(split.members(subset)) for subset in SUBSETS]
    assert "kept together" in caplog.text


@pytest.mark.parametrize("folds", [None, 4])
def test_by_patch_deals_every_patch_once_by_class(folds):
    slides = cohort([(40, 4, 0), (40, 4, 0)])
    split = make_split(slides, CLASSES, by="patch", folds=folds)
    for fold in split.folds or [None]:
        rows = check_split(split.select(fold), [slide.record for slide in slides]).rows
        assert sorted((row.slide_id, row.patch) for row in rows) == list(itertools.product(["s0", "s1"], range(44)))
    tested = [count.patches for count in summarise_split(split, slides, CLASSES) if count.subset == "test"]
    assert split.by_patch
    assert tested == [20, 2, 22] * (folds or 1)


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([], {}, "no slides"),
        (STORE, {}, "four.*--manifest.*--by slide"),
        (STORE[:3], {}, "2 cannot fill 3 subsets.*--fractions"),
        (STORE[:3], {"folds": 3}, "Lower --folds"),
        (STORE[:3], {"folds": 10**12}, "Lower --folds"),
        (STORE[:3], {"folds": 2}, "--fractions 1 0 0"),
        (STORE[:3], {"folds": 1}, "2 or more"),
        (STORE[:3], {"fractions": (0.5, 0.1, 0.1)}, "add up to 0.7"),
        (STORE[:3], {"fractions": (float("nan"), 0.5, 0.5)}, "three shares"),
        (STORE[:3], {"by": "patch"}, "needs a store"),
        (STORE[:3], {"by": "site"}, "No site"),
        ([SlideRecord("a", "1", site="N"), SlideRecord("b", "1", site="S")], {"by": "site"}, "different IDs"),
        ([SlideRecord("a", "1"), SlideRecord("A", "2")], {}, "Several slides"),
    ],
)
def test_an_impossible_split_names_the_fix(records, options, message):
    with pytest.raises(InputError, match=message):
        make_split([CohortSlide(record, None) for record in records], (), **options)


def test_a_fold_must_be_chosen():
    split = make_split(cohort([(1, 1, 1)] * 4), CLASSES, folds=2, fractions=(1, 0, 0))
    assert split.select(1).members("val") == {}
    for wrong in (None, 2):
        with pytest.raises(InputError, match=r"folds 0, 1.*--fold"):
            split.select(wrong)
    with pytest.raises(InputError, match="Leave out --fold"):
        make_split(cohort([(1, 1, 1)] * 4), CLASSES).select(0)


def test_summary_counts_patients_slides_and_patches():
    slides = [CohortSlide(STORE[0], np.array([0, 0, 1, -1])), CohortSlide(STORE[1], np.array([0]))]
    split = Split((SplitRow("007", "P1", "train"), SplitRow("Two", "P1", "train")))
    assert summarise_split(split, slides, CLASSES[:2]) == [
        SubsetCount(None, "train", "a", 1, 2, 3),
        SubsetCount(None, "train", "b", 1, 1, 1),
        SubsetCount(None, "train", "all", 1, 2, 5),
    ]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.text("=+-@'\",;0aé", min_size=1, max_size=6), min_size=1, max_size=4, unique=True),
    st.sampled_from([None, 0, 3]),
    st.sampled_from([None, 0, 3]),
)
def test_a_written_split_reads_back(ids, fold, patch):
    split = Split(tuple(SplitRow(text, f"{text}p" if len(text) > 1 else None, "val", fold, patch) for text in ids))
    with tempfile.TemporaryDirectory() as folder:
        write_split(split, Path(folder) / "splits.csv")
        assert read_split(Path(folder) / "splits.csv") == split


def test_a_different_split_needs_overwrite(tmp_path):
    path = tmp_path / "splits.csv"
    first, second = (Split((SplitRow("=a", "007", subset),)) for subset in ("train", "test"))
    write_split(first, path)
    write_split(first, path)
    with pytest.raises(InputError, match="--overwrite"):
        write_split(second, path)
    assert path.read_text() == "slide_id,patient_id,split\n'=a,007,train\n"
    write_split(second, path, overwrite=True)
    assert read_split(path) == second


def test_a_split_saved_by_excel_gets_the_stores_ids_back(tmp_path, caplog):
    split = typed(tmp_path, "\ufeffSlide ID;Split\r\n7;Train\r\n two.mrxs ;training\r\n;\r\nTHREE;Validation\r\n")
    assert check_split(split, STORE).rows == (
        SplitRow("007", "P1", "train"),
        SplitRow("Two", "P1", "train"),
        SplitRow("three", "P2", "val"),
    )
    assert "leaves out 1 of the store's slides: four" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("007,,train,\nTwo,other,test,", "patient P1 is in train and test"),
        ("three,x,val,\nfour,X,test,", "patient x is in val and test"),
        ("three,,train,\nfour,p2,test,", "patient P2 is in train and test"),
        ("three,007,val,\nfour,7.0,test,", "patient 007 is in val and test"),
        ("four,,train,\nFOUR,,val,", "slide four is in train and val"),
        ("four,,train,1\nfour,,test,2\nfour,,test,1", "patch 1 of four is in train and test"),
    ],
)
def test_an_edited_split_that_leaks_is_refused(tmp_path, rows, message):
    with pytest.raises(LeakError, match=message):
        check_split(typed(tmp_path, "slide_id,patient_id,split,patch\n" + rows), STORE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide_id,part\nfour,train", "no column 'split'"),
        ("slide_id,split\n", "no slides"),
        ("slide_id,split\nfour,trian", "line 2: 'trian' is not a subset"),
        ("slide_id,split,fold\nfour,train,0\nthree,test,", "line 3: the fold"),
        ("slide_id,split,patch\nfour,train,-1", "line 2: the patch"),
        ("slide_id,split\nfive,train", "not in the store: five"),
    ],
)
def test_a_bad_split_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        check_split(typed(tmp_path, text), STORE)
