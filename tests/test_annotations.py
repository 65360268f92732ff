import gzip
import json
import pickle
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box

from wsi_npc.cohort.annotations import Outline, SlideGeometry, label_patches, label_slide, match_annotations
from wsi_npc.errors import InputError
from wsi_npc.geometry import Box, Canvas
from wsi_npc.settings import Labelling

REAL = Path(__file__).parents[2] / "shared/data/annotations"
CANVAS = Canvas(20_000, 40_000, Box(3_000, 9_000, 4_000, 4_000))
UNCROPPED = Canvas(20_000, 40_000, Box(0, 0, 20_000, 40_000))
CORNERS = np.array([(3_100, 9_100), (4_530, 9_210), (3_940, 10_470), (3_220, 10_010)], dtype=float)


def grid(x, y, columns, rows, step=100):
    return np.array([(x + step * column, y + step * row) for row in range(rows) for column in range(columns)])


def feature(shape, name="Tumour", **properties):
    return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name} | properties}


def aperio_region(corners, attributes='Type="0"'):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in corners)
    return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"


def aperio(*regions, layer='Name="Tumour"'):
    return f"<Annotations><Annotation {layer}><Regions>{''.join(regions)}</Regions></Annotation></Annotations>"


def asap(corners):
    points = [f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>'.replace(".", ",") for i, (x, y) in enumerate(corners)]
    return (
        '<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="Tumour">'
        f"<Coordinates>{''.join(points[::2] + points[1::2])}</Coordinates>"
        "</Annotation></Annotations></ASAP_Annotations>"
    )


def in_every_format(corners):
    cropped = shapely.Polygon(corners - CANVAS.bounds[:2])
    flipped = shapely.Polygon([(x, CANVAS.height - y) for x, y in corners])
    old = feature(cropped, {"name": "Tumour", "colorRGB": -1}) | {"id": "PathAnnotationObject"}
    new = [feature(cropped, {"names": ["Tumour"]}, objectType="annotation"), feature(cropped, "x", objectType="tile")]
    return {
        "qupath old": {"x.json": [old, feature(cropped, "x") | {"id": "PathDetectionObject"}]},
        "qupath new": {"X.mrxs.geojson": {"type": "FeatureCollection", "features": new}},
        "asap": {"x.xml": asap(corners)},
        "aperio": {"x.xml": aperio(aperio_region([*corners, corners[0]]))},
        "cytomine geojson": {"x.geojson": {"features": [feature(flipped, None, path_class_name="Tumour")]}},
        "cytomine csv": {"x.csv": f"ID;Image;Project;Term;User;Area;Perimeter;WKT\n1;5;2;Tumour;3;1;1;{flipped.wkt}\n"},
        "cytomine api": {
            "annotations.json": {"collection": [{"id": 1, "image": 5, "term": [8.0], "location": flipped.wkt}]},
            "images.json": {"collection": [{"id": 5, "instanceFilename": "x.mrxs", "height": CANVAS.height}]},
            "terms.json": {"collection": [{"id": 8, "name": "Tumour"}]},
        },
    }


FORMATS = in_every_format(CORNERS)


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content)


def save(folder, files):
    for name, content in files.items():
        (Path(folder) / name).write_text(as_text(content), encoding="utf-8")
    return Path(folder)


def load(folder, files, canvas=UNCROPPED, **options):
    return match_annotations(save(folder, files), ["x"])["x"].outlines(canvas, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_one_outline_gives_the_same_labels_in_every_format(tmp_path, name):
    annotations = pickle.loads(pickle.dumps(match_annotations(save(tmp_path, FORMATS[name]), ["x"])["x"]))
    coords = grid(3_000, 9_000, 20, 20)
    expected = shapely.area(shapely.Polygon(CORNERS) & box(*coords.T, *(coords + 100).T)) >= 5_000
    result = label_slide(annotations, SlideGeometry(CANVAS), Labelling(), coords, 100)
    assert result.classes == ("Tumour",)
    assert expected.sum() > 100
    assert result.labels.tolist() == np.where(expected, 0, -1).tolist()


@pytest.mark.skipif(not REAL.exists(), reason="needs ../shared")
@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("aperio/TCGA-EJ-5519-01Z-00-DX1.xml", {"CaP", "colour-ff0000", "colour-00ffff"}),
        ("asap/CMU-1_segmentation.xml", {"malignant", "benign"}),
        ("asap/asap-polygon.xml", {"other"}),
        ("qupath/TCGA-EJ-5519-01Z-00-DX1.json", {"Tumor", "Other", "Negative"}),
        ("qupath/qupath-brush.json", {"other"}),
        ("qupath/qupath05.geojson", {"other"}),
    ],
)
def test_real_files_load(name, classes):
    (annotations,) = match_annotations(REAL / name, [Path(name).stem]).values()
    outlines = annotations.outlines(UNCROPPED, class_map={"unclassified": "other"})
    assert {outline.name for outline in outlines} == classes
    assert all(outline.shape.is_valid and outline.shape.area > 0 for outline in outlines)


def test_holes_multipolygons_and_self_crossings(tmp_path):
    ring = box(0, 0, 30, 30) - box(10, 10, 20, 20)
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    overlapping = shapely.MultiPolygon([box(0, 0, 10, 10), box(5, 0, 15, 10)])
    outlines = load(tmp_path, {"x.geojson": [feature(shape) for shape in (ring, bow_tie, overlapping)]})
    assert [outline.shape.area for outline in outlines] == [800, 50, 150]


def test_aperio_holes_islands_ellipses_and_strokes(tmp_path):
    regions = [
        aperio_region(box(10, 10, 90, 90).exterior.coords, 'Type="1" NegativeROA="1"'),
        aperio_region(box(0, 0, 100, 100).exterior.coords, 'Type="1" NegativeROA="0"'),
        aperio_region(box(40, 40, 50, 50).exterior.coords),
        aperio_region([(200, 0), (400, 100)], 'Type="2"'),
        aperio_region([(0, 0), (5, 5)], 'Type="4"'),
        aperio_region([(500, 0), (600, 0), (600, 100)]),
        aperio_region([(500, 1), (500, 100)]),
        aperio_region([(599, 100), (501, 100)]),
    ]
    outlines = load(tmp_path, {"x.xml": aperio(*regions, layer='Name="" LineColor="255"')})
    assert [outline.shape.area for outline in outlines] == pytest.approx([3_600, 100, np.pi * 5_000, 10_000], rel=1e-3)
    assert {outline.name for outline in outlines} == {"colour-ff0000"}


def test_classes_are_mapped_ignored_or_skipped(tmp_path, caplog):
    derived = {"name": "Positive", "parentClass": {"name": "Stroma"}}
    shapes = [feature(box(0, 0, 9, 9), name) for name in ("tumor", "Ink", None, derived)]
    files = {"x.geojson": [*shapes, feature(shapely.Point(1, 1))]}
    outlines = load(tmp_path, files, class_map={"TUMOR": "NPC", "ink": None})
    assert [outline.name for outline in outlines] == ["NPC", "Stroma: Positive"]
    assert "--map-class unclassified=NAME" in caplog.text
    assert "enclose no area" in caplog.text
    assert load(tmp_path, files, class_map={"Unclassified": "rest"})[2].name == "rest"


def test_compressed_qupath_exports(tmp_path):
    text = json.dumps(feature(box(0, 0, 9, 9)))
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.geojson", text)
    matched = match_annotations(tmp_path, ["a", "b"])
    assert [matched[slide_id].outlines(UNCROPPED)[0].shape.area for slide_id in "ab"] == [81, 81]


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
    assert [outline.name for outline in matched["y"].outlines(CANVAS)] == ["Tumour", "a, b"]
    assert "z.svs" in caplog.text
    assert match_annotations(tmp_path / "annotations.json", ["x"]) == {"x": matched["x"]}
    with pytest.raises(InputError, match="another scan"):
        matched["x"].outlines(CANVAS._replace(height=123))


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


SCRIBBLE = shapely.Polygon(np.random.default_rng(0).uniform(0, 1000, (5_000, 2)))
BAD_FILES = {
    "empty": ("x.geojson", ""),
    "line 1": ("x.geojson", '{"features": ['),
    "recursion": ("x.geojson", "[" * 100_000),
    "no GeoJSON": ("x.json", {"slide": "x"}),
    "not a number": ("x.geojson", {"type": "Polygon", "coordinates": [[[0, 0], [1, 1e300], [float("nan"), 0]]]}),
    "crosses itself": ("x.geojson", feature(SCRIBBLE)),
    "neither": ("x.xml", "<svg/>"),
    "Entities": ("x.xml", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>'),
    "no WKT": ("x.csv", "Id;Area;X;Y;Term\n1;2;3;4;a\n"),
    "line 2": ("x.csv", "Term;WKT\na;POLYGON ((0 0, 1"),
    "too deeply": ("x.csv", "Term;WKT\na;" + "GEOMETRYCOLLECTION (" * 100_000),
    "showWKT": ("x.json", {"collection": [{"id": 1, "term": []}]}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_by_name(tmp_path, message):
    name, content = BAD_FILES[message]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(tmp_path, {name: content})


JUNK = ["", "null", "[]", "{}", "true", "-1", "1e999", "9" * 400, "NaN", '"a"', "[[1]]", '{"a":1}', "<", "(", ";", "\0"]


@settings(derandomize=True, deadline=None, max_examples=600)
@given(st.sampled_from(list(FORMATS)), st.data())
def test_a_damaged_file_is_read_or_refused(name, data):
    files = dict(FORMATS[name])
    victim = data.draw(st.sampled_from(list(files)))
    text = as_text(files[victim])
    pieces = (r'"[^"]*"', r"[\w.]+", r"\[[^\[\]]*\]", r"\{[^{}]*\}", r"\[\[.*?\]\]+", r"<[^<>]*>", r"\W")
    start, end = data.draw(st.sampled_from([found.span() for piece in pieces for found in re.finditer(piece, text)]))
    files[victim] = text[:start] + data.draw(st.sampled_from(JUNK)) + text[end:]
    with tempfile.TemporaryDirectory() as folder:
        try:
            outlines = [o for a in match_annotations(save(folder, files), ["x"]).values() for o in a.outlines(CANVAS)]
        except InputError:
            return
    assert all(outline.shape.is_valid and outline.name for outline in outlines)


def test_inner_outlines_win_at_any_depth():
    outlines = [
        Outline("stroma", box(0, 0, 500, 100)),
        Outline("Tumour", box(100, 0, 400, 103)),
        Outline("Stroma", box(200, 0, 300, 100)),
    ]
    for order in (outlines, outlines[::-1]):
        result = label_patches(order, grid(0, 0, 6, 1), 100)
        assert (result.classes, result.labels.tolist()) == (("Stroma", "Tumour"), [0, 1, 0, 1, 0, -1])
        assert result.conflicts == 0


@pytest.mark.parametrize(("min_cover", "label"), [(0.3, 1), (0.4, 1), (0.5, 0), (0.7, -1)])
def test_an_inner_outline_wins_once_it_covers_enough(min_cover, label):
    outlines = [Outline("a", box(0, 0, 500, 100)), Outline("b", box(0, 0, 40, 100))]
    assert label_patches(outlines, grid(0, 0, 1, 1), 100, min_cover).labels.tolist() == [label]


@pytest.mark.parametrize(("left", "labels"), [(0, [-1, -1, -1]), (3, [-1, -1, -1]), (200, [0, 0, -1])])
def test_other_overlaps_are_counted_conflicts(left, labels):
    outlines = [Outline("a", box(0, 0, 300, 100)), Outline("b", box(left, 0, left + 300, 99 if left else 100))]
    result = label_patches(outlines, grid(0, 0, 3, 1), 100)
    assert (result.labels.tolist(), result.conflicts) == (labels, labels.count(-1))


def test_later_layers_override_earlier_ones():
    corrections = [
        [Outline("a", box(0, 0, 400, 100))],
        [Outline("c", box(100, 0, 200, 100)), Outline("", box(200, 0, 300, 100)), Outline("c", box(300, 0, 340, 100))],
    ]
    small_and_early = [Outline("b", box(0, 0, 100, 100))]
    for min_cover, last in ((0.5, 0), (0.3, 2), (0.7, -1)):
        labelling, layers = Labelling(min_cover=min_cover), [small_and_early, *corrections]
        result = label_slide(None, SlideGeometry(CANVAS), labelling, grid(0, 0, 4, 1), 100, corrections=layers)
        assert (result.classes, result.labels.tolist(), result.conflicts) == (("a", "b", "c"), [0, 2, -1, last], 0)


def test_the_digest_is_the_released_one(tmp_path):
    files = {"x.geojson": "[]", "x.csv": "Term;WKT\né;POINT (0 0)\n"}
    labelling = Labelling("canvas", {"b": "é", "a": None}, 0.25, True)
    assert match_annotations(save(tmp_path, files), ["x"])["x"].digest(labelling) == "cf54524e31802b13149ac682"


def test_nothing_to_label():
    assert label_patches([], grid(0, 0, 2, 1), 100).labels.tolist() == [-1, -1]
    assert label_patches([Outline("a", box(0, 0, 1, 1))], np.empty((0, 2), dtype=int), 100).classes == ("a",)
    with pytest.raises(InputError, match="--min-cover"):
        label_patches([], grid(0, 0, 1, 1), 100, 50)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.integers(3, 600), st.floats(0.05, 1), st.floats(40, 170))
def test_labels_agree_with_intersecting_every_patch(seed, vertices, min_cover, extent):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    stars = [
        shapely.Polygon(
            rng.uniform(200, 800, 2) + (rng.uniform(250, 400, vertices) * [np.cos(angles), np.sin(angles)]).T
        )
        for _ in range(2)
    ]
    coords = grid(0, 0, 10, 10)
    cover = shapely.area(shapely.union_all(stars) & box(*coords.T, *(coords + extent).T)) / extent**2
    labels = label_patches([Outline("a", star) for star in stars], coords, extent, min_cover).labels
    assert (labels == 0).tolist() == (cover >= min_cover - 1e-9).tolist()


def check_on_tissue(folder, files, coords, frame=None):
    label_slide(
        match_annotations(save(folder, files), ["x"])["x"], SlideGeometry(CANVAS), Labelling(frame), coords, 100
    )


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [("asap", "qupath", "canvas"), ("qupath new", "cytomine", "qupath"), ("cytomine csv", "canvas", "cytomine")],
)
def test_the_wrong_frame_is_refused_and_the_right_one_named(tmp_path, name, wrong, right):
    with pytest.raises(InputError, match=f"--annotation-frame {right}"):
        check_on_tissue(tmp_path, FORMATS[name], grid(3_000, 9_000, 20, 20), wrong)


def test_outlines_of_another_slide_are_refused(tmp_path):
    with pytest.raises(InputError, match="drawn on this scan"):
        check_on_tissue(tmp_path, FORMATS["asap"], grid(5_000, 12_000, 9, 9))


def test_a_generous_outline_round_a_small_fragment_passes(tmp_path, caplog):
    tissue = np.concatenate([grid(3_600, 9_600, 2, 2), grid(5_000, 11_000, 20, 20)])
    check_on_tissue(tmp_path, FORMATS["asap"], tissue)
    assert not caplog.messages
