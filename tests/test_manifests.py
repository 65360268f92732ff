import csv
import datetime
import pickle
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wsi_npc.cohort.inputs import MAX_FILE_BYTES
from wsi_npc.cohort.manifest import SlideRecord, read_manifest
from wsi_npc.cohort.names import patient_key
from wsi_npc.errors import InputError

REAL = Path(__file__).parents[2] / "shared/data/manifests/slideflow_lung_labels.csv"
CLEAN = "slide_id,patient_id,label,site,mpp\nA.1,007,NPC,Köln,0.25\nB,P 2,benign,,\n"
RECORDS = (SlideRecord("A.1", "007", "NPC", "Köln", 0.25), SlideRecord("B", "P 2", "benign"))


def read(folder, text, **columns):
    path = Path(folder) / "cohort.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_manifest(path, columns)


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.25", "0,25"),
        CLEAN.replace(",", " , "),
        "Slide\nCohort, 2024\n\n" + CLEAN.replace("\nB", "\n,,,,\n\nB"),
        CLEAN.replace("slide_id,patient_id,label,site,mpp", "Slide ID,CASE_ID,Diagnosis,Hospital,µm/px"),
        CLEAN.replace("A.1", r"D:\scans\A.1.MRXS").replace("\nB", "\n/data/B.svs"),
        CLEAN.replace("007", '="007"').replace("P 2", "P\u00a02").replace("benign,,", "benign,N/A"),
        CLEAN.replace("0.25", "0.25 µm").replace("Köln", "Ko\u0308ln"),
        CLEAN.replace("007", "\uff10\uff10\uff17").replace("NPC", "NPC\0"),
        CLEAN + CLEAN,
        CLEAN + "Total,2,,,\n",
        CLEAN + ",Jumlah: 2\n合计2例\n",
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("slide_id,patient_id,label", "Slide No.,Patient ID (MRN),Final diagnosis"),
        CLEAN.replace("slide_id,patient_id,label", "Accession No.,MRN,Dx"),
        CLEAN.replace("slide_id,patient_id,label", "Slide #,Accession number,Diagnosis"),
        CLEAN.replace("slide_id,patient_id,label", "No. Slaid,ID Pesakit,Diagnosis Akhir"),
        CLEAN.replace("slide_id,patient_id,label,site", "切片号,患者编号,病理诊断,医院"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text).records == RECORDS


@pytest.mark.parametrize(
    ("label", "encoding", "name"),
    [
        ("bénin", "cp1252", "CP1252"),
        ("良性", "gbk", "GB18030"),
        ("鼻咽癌", "gbk", "GB18030"),
        ("é", "utf-16", "UTF-16"),
    ],
)
def test_windows_encodings_are_read_and_named(tmp_path, caplog, label, encoding, name):
    caplog.set_level("INFO")
    path = tmp_path / "export.xls"
    path.write_text("slide\tpatient\tlabel\n" + "".join(f"s{n}\tp{n}\t{label}\n" for n in range(6)), encoding)
    assert {record.label for record in read_manifest(path).records} == {label}
    assert f"as {name}" in caplog.text


def test_used_and_ignored_columns_are_named(tmp_path, caplog):
    caplog.set_level("INFO")
    read(tmp_path, "Slide No.,MRN,Verdict\na,1,NPC\n")
    assert "using 'Slide No.' as slide, 'MRN' as patient. Ignoring 'Verdict'." in caplog.text
    assert "--label-column" in caplog.text and "Read " not in caplog.text


def test_all_problems_are_reported_at_once(tmp_path):
    with pytest.raises(InputError, match="4 problems") as raised:
        read(tmp_path, "slide,patient,mpp\na,,40x\nb,p,1,2\nc,p,\nc,q,\n")
    assert [line.split(":")[0].strip() for line in str(raised.value).splitlines()[1:]] == [
        f"line {number}" for number in (2, 2, 3, 5)
    ]


def test_near_misses_are_named_and_never_used(tmp_path):
    manifest = read(tmp_path, "slide,patient\n7,a\n123456.0,b\nS 21/4,c\ncase1,d\n")
    assert manifest.records_of(["case1.ome", "7"]) == {
        "case1.ome": SlideRecord("case1.ome", "d"),
        "7": SlideRecord("7", "a"),
    }
    with pytest.raises(InputError, match=r"'7' for 007, '123456.0' for 123456, 'S 21/4' for s21-04\..*patient for z"):
        manifest.records_of(["007", "123456", "s21-04", "z"])
    with pytest.raises(InputError, match="no patient for 007"):
        manifest.records_of(["007", "7"])


def test_find_ignores_case_and_survives_pickling(tmp_path):
    manifest = pickle.loads(pickle.dumps(read(tmp_path, CLEAN)))
    assert manifest.find(" a.1") == RECORDS[0]
    assert manifest.find("A") is None


def test_columns_can_be_named(tmp_path):
    manifest = read(tmp_path, "Schnitt,Pat.-Nr.,patient\nx,1,Smith\n", slide="schnitt", patient="Pat.-Nr.")
    assert manifest.records == (SlideRecord("x", "1"),)
    with pytest.raises(InputError, match="--label-column"):
        read(tmp_path, CLEAN, label="grade")


def test_patient_is_preferred_to_case(tmp_path):
    assert read(tmp_path, "case_id,patient,slide\nc,p,s\n").records == (SlideRecord("s", "p"),)


def test_patients_may_be_left_out_when_no_column_could_be_them(tmp_path):
    assert read(tmp_path, "slide,label\ns,NPC\n").records == (SlideRecord("s", None, "NPC"),)


def test_spellings_are_merged_whatever_the_row_order(tmp_path):
    rows = ["a,p1,npc,north\n", "b,P1,NPC,North\n"]
    for order in (rows, rows[::-1]):
        records = read(tmp_path, "slide,patient,label,site\n" + "".join(order)).records
        assert records == (SlideRecord("a", "P1", "NPC", "North"), SlideRecord("b", "P1", "NPC", "North"))


@pytest.mark.parametrize(
    "spellings",
    [
        ["007", "7", "7.0", "7,0", "7.000", "'007", "7.000000e+00", "\uff17"],
        ["1234567", "01234567", "1.234567E+6", "1,234567E+06", "1,234,567", "1.234.567,00", "1\u00a0234\u00a0567"],
        ["0", "000", "0.0"],
        ["2019.10", "2019.1"],
        ["P 1", "p  1"],
    ],
)
def test_a_respelt_id_is_the_same_patient(spellings):
    assert len(set(map(patient_key, spellings))) == 1


def test_other_ids_are_other_patients():
    ids = ["7", "70", "7.1", "71", "7,000", "12E3", "12000", "P07", "P7", "7-0", "9" * 30, "9" * 29 + "8", "1.2.3"]
    assert len(set(map(patient_key, ids))) == len(ids)


def test_respelt_patients_are_merged_and_reported(tmp_path, caplog):
    records = read(tmp_path, "slide,patient\na,007\nb,7.0\na,7\n").records
    assert [record.patient_id for record in records] == ["007", "007"]
    assert "007 and 7.0 count as one patient" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "--slide-column"),
        ("name,who\na,b\n", "name, who.*--slide-column"),
        ("slide,who\na,b\n", "--patient-column"),
        ("slide,patient\n", "lists no slides"),
        ("slide,patient\na,p\nA.svs,q\n", "line 3.*two patients.*line 2"),
        ("slide,patient,label\na,p,x\na,p,y\n", "two labels"),
        ("slide,patient\na,\n", "line 2: slide a has no patient"),
        ("slide,patient\na,N/A\n", "no patient"),
        ("slide,patient\n,p\n", "slide ID is missing"),
        ("slide,patient\na,1.23457E+11\n", "rounded"),
        ("slide,patient\na,1.10101199003071e+17\n", "rounded"),
        ("slide,patient\na,12-Mar\n", "changed an ID"),
        ("slide,patient\na,110101199003071234\nb,110101199003071000\n", "rounded"),
        ("slide,patient,Patient\na,p,q\n", "two columns"),
        ("slide,patient,mpp\na,p,0,25\n", "more cells"),
        ("slide,patient,mpp\na,p,40x\n", "not a resolution"),
        ('slide,patient,note\na,p,"open\nb,q,\n', "line 2.*quotation"),
        (b"\xd0\xcf\x11\xe0 and so on", "old Excel format"),
        ("<html><table>", "web page"),
        ("Accession No.,Name\na,b\n", "--patient-column"),
        (b"PK\x03\x04 cut short", "not a readable workbook"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_missing_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_manifest(tmp_path / "big.csv")
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_manifest(tmp_path / "big.csv")


def test_xlsx_is_read_as_it_is_shown(tmp_path):
    book = workbook(["Cohort"], [], ["Slide", "Patient", "mpp"], [12, 7, 0.25], ["b", None, None])
    book.active["B4"].number_format = "000"
    book.active.merge_cells("B4:B5")
    book.create_sheet("Notes", 0).append(["Read me"])
    book.save(tmp_path / "m.xlsx")
    assert read_manifest(tmp_path / "m.xlsx").records == (SlideRecord("12", "007", mpp=0.25), SlideRecord("b", "007"))


def test_ambiguous_workbooks_are_refused(tmp_path):
    book = workbook(["slide", "patient"], [datetime.date(2024, 3, 1), "p"])
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(InputError, match=r"line 2.*date"):
        read_manifest(tmp_path / "m.xlsx")
    book.create_sheet("South").append(["slide", "patient"])
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_manifest(tmp_path / "m.xlsx")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.dictionaries(st.text('01ab.,;"é', min_size=1), st.text('ab,;"|', min_size=1), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_any_ids_survive_any_separator(patients, separator):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "m.txt"
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([("slide", "patient"), *patients.items()])
        assert {record.slide_id: record.patient_id for record in read_manifest(path).records} == patients


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(",;\"\n\r\0='a.\\", max_size=6))
def test_a_damaged_manifest_is_read_or_refused(start, length, junk):
    with tempfile.TemporaryDirectory() as folder:
        try:
            manifest = read(folder, CLEAN[:start] + junk + CLEAN[start + length :])
        except InputError:
            return
        assert all(record.slide_id for record in manifest.records)


@pytest.mark.skipif(not REAL.exists(), reason="needs ../shared")
def test_a_real_manifest():
    manifest = read_manifest(REAL)
    slide_id = "TCGA-83-5908-01Z-00-DX1.381c8f82-61a0-4e9d-982d-1ad0af7bead9"
    assert len(manifest.records) == 941
    assert manifest.find(slide_id) == SlideRecord(slide_id, "TCGA-83-5908", "adenocarcinoma", "Site-28")
