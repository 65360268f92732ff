import pytest
from drawn import CANVAS, FORMATS, feature, load, outlines_of, save
from shapely import box

from wsi_npc.cohort.annotations import match_annotations
from wsi_npc.errors import InputError
from wsi_npc.settings import Labelling


def test_files_are_matched_by_id_and_the_rest_reported(tmp_path, caplog):
    names = ["A.1.geojson", "A.2.geojson", "b.truth.geojson", "c.svs.xml", "c.old.xml", "._c.xml", "stray.geojson"]
    save(tmp_path, dict.fromkeys(names, feature(box(0, 0, 1, 1))) | {"cohort.csv": "slide,patient\n"})
    matched = match_annotations(tmp_path, ["A", "A.1", "B", "c"])
    files = {slide_id: [path.name for path in found.files] for slide_id, found in matched.items()}
    assert files == {"A.1": ["A.1.geojson"], "B": ["b.truth.geojson"], "c": ["c.svs.xml"]}
    assert "A.2.geojson, c.old.xml, cohort.csv, stray.geojson" in caplog.text
    assert "unlabelled: A." in caplog.text


def test_an_export_in_a_results_folder_matches_by_the_folder(tmp_path):
    (tmp_path / "x").mkdir()
    save(tmp_path / "x", {"qupath.geojson": feature(box(0, 0, 1, 1))})
    assert list(match_annotations(tmp_path / "x/qupath.geojson", ["x", "y"])) == ["x"]


def test_a_cytomine_project_is_shared_out_by_image(tmp_path, caplog):
    wkt = box(0, 0, 9, 9).wkt
    files = FORMATS["cytomine api"] | {
        "more.json": [{"id": 6, "originalFilename": "y.svs"}, {"id": 7, "originalFilename": "z.svs"}],
        "project.csv": f"Image;Term;WKT\n6;[8, 'a, b'];{wkt}\n7;[];{wkt}\n",
    }
    matched = match_annotations(save(tmp_path, files), ["x", "y"])
    assert [outline.name for outline in outlines_of(matched["y"], CANVAS)] == ["Tumour", "a, b"]
    assert "z.svs" in caplog.text
    assert match_annotations(tmp_path / "annotations.json", ["x"]) == {"x": matched["x"]}
    with pytest.raises(InputError, match="another scan"):
        outlines_of(matched["x"], CANVAS._replace(height=123))


@pytest.mark.parametrize(("missing", "message"), [("terms.json", r"term\.json"), ("images.json", "imageinstance")])
def test_a_missing_cytomine_listing_is_named(tmp_path, missing, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, {name: content for name, content in FORMATS["cytomine api"].items() if name != missing})


def listed(*annotations, **page):
    return {"collection": [{"id": 1, "term": ["a"], "location": box(0, 0, 9, 9).wkt} | a for a in annotations]} | page


@pytest.mark.parametrize("name", ["project.json", "x.json"])
def test_cytomine_outlines_without_image_ids_go_by_file_names(tmp_path, name):
    images = [{"instanceFilename": f"{slide}.mrxs"} for slide in "xyyz"]
    matched = match_annotations(save(tmp_path, {name: listed(*images)}), ["x", "y"])
    assert {slide: len(found.cytomine) for slide, found in matched.items()} == {"x": 1, "y": 2}
    assert match_annotations(save(tmp_path, {name: listed(images[-1])}), ["x", "y"]) == {}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (listed({}), "names no image.*showMeta"),
        (listed({"instanceFilename": "x.svs", "originalFilename": "y.svs"}), "names of slides x, y"),
        (listed(*({"image": n, "instanceFilename": "x.svs"} for n in (5, 6))), "images 5, 6"),
        (listed({"instanceFilename": "x.svs"}, size=30), "one page of 30"),
    ],
)
def test_a_cytomine_slide_is_never_guessed(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        match_annotations(save(tmp_path, {"project.json": document}), ["x", "y"])


@pytest.mark.parametrize(
    ("name", "slide", "class_name"),
    [
        ("a_Tumor.geojson", "a", "Tumor"),
        ("a.svs - Lymphoid tissue (2).geojson", "a", "Lymphoid tissue"),
        ("a_癌_annotations.json", "a", "癌"),
        ("a_annotations.json", "a", None),
        ("a_1_Tumor.geojson", "a_1", "Tumor"),
        ("a/annotations.geojson", "a", None),
        ("batch/a.svs/Tumor.geojson", "a", "Tumor"),
        ("a/a_1.geojson", "a_1", None),
        ("e.geojson", "e.ome", None),
        *((name, None, None) for name in ("a_2.json", "a-B1.json", "a_HE.json", "a_recut.json", "a_old.json")),
        *((name, None, None) for name in ("ab.geojson", "a_2_Tumor.geojson", "a/b7.geojson")),
    ],
)
def test_a_suffix_or_a_folder_names_the_slide_only_when_it_is_certain(tmp_path, name, slide, class_name):
    matched = match_annotations(save(tmp_path, {name: feature(box(0, 0, 1, 1), None)}), ["a", "a_1", "e.ome"])
    classes = {key: [outline.name for outline in outlines_of(found, CANVAS)] for key, found in matched.items()}
    assert classes == ({slide: [class_name] if class_name else []} if slide else {})


def test_several_files_are_joined_and_their_names_count(tmp_path):
    drawn = feature(box(0, 0, 1, 1), None)
    files = {"x_a1.json": drawn, "x_Stroma.json": drawn, "x_notes.json": {"a": 1}, "x/summary.csv": "a,b"}
    assert [o.name for o in load(tmp_path, files | {"x.json": feature(box(0, 0, 1, 1))})] == ["Tumour", "Stroma"]
    before = match_annotations(tmp_path, ["x"])["x"].digest(Labelling())
    (tmp_path / "x_Stroma.json").rename(tmp_path / "x_Fat.json")
    assert match_annotations(tmp_path, ["x"])["x"].digest(Labelling()) != before
