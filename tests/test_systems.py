"""Ways in which Windows, Excel and network shares differ from a Linux disk."""

import errno
import os
from pathlib import Path

import filelock
import pytest
from helpers import SCALE, read_csv, run

import wsi_npc
from wsi_npc import InputError
from wsi_npc.files import csv_text, locked
from wsi_npc.ownership import Claim
from wsi_npc.publishing import Publisher


def test_redirected_output_takes_any_name():
    rows = "".join(f"s{number},p{number},良性\n" for number in range(6))
    Path("m.csv").write_text(f"slide,patient,label\n{rows}", encoding="utf-8")
    done = run("split", "--manifest", "m.csv", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and "良性" in done.stdout


def test_excel_reads_our_tables_and_plain_ones_have_no_mark(results):
    assert csv_text(["patient_id"], [["陈"]]).encode().startswith(b"\xef\xbb\xbfpatient_id")
    assert (results / "slides.csv").read_bytes().isascii() and "mm2" in read_csv(results / "slides.csv")[0]["reason"]


def test_a_share_without_locks_is_named_with_a_remedy(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.raises(InputError, match=r"share.*--out"), locked(Path("share"), "a"):
        pass


def test_an_output_that_is_a_mount_point_is_named_with_a_remedy(monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "rename", refuse)
    with pytest.raises(InputError, match=r"mounted.*mount point.*--out"):
        Publisher(Path("mounted"), Path("work/a")).publish({"a": "text"}, lambda: Claim(Path("mounted")))


def test_drafts_add_little_to_a_path(cohort):
    wsi_npc.tile(cohort / "unseen/s7.svs", scale=SCALE)
    store = wsi_npc.Store(Path("patches.zarr").absolute())
    with pytest.raises(InterruptedError), store.draft("s7") as draft:
        longest = len(str(draft / "too_sparse" / ".123456789012.tmp"))
        raise InterruptedError
    assert longest - len(str(store.path / "s7/too_sparse/zarr.json")) <= 50
