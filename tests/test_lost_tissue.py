"""No tissue vanishes silently: it is read, counted as left out, or the slide is refused."""

import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from slide_files import HALF_MICRON, TILED, corners, plan_of, save, save_dicom

from wsi_npc import Scale, Selection, SlideError
from wsi_npc.slides.slide import Slide
from wsi_npc.synthetic.mrxs_writer import MrxsStyle, write_mrxs
from wsi_npc.synthetic.tissue import GLASS, Scan, draw_specimen
from wsi_npc.tiling.plan import plan_patches
from wsi_npc.tiling.stream import PatchStream

PATCH = 224**2
OME_SCALE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


@pytest.fixture(scope="module")
def solid():
    """Tissue from edge to edge."""
    return draw_specimen(["NPC"], 1, 2200).pixels[500:1700, 500:1700]


def streamed(name):
    with Slide(Path(name)) as slide:
        stream = PatchStream(plan_patches(slide, Scale(224, 0.5), Selection()))
        return stream, stream.read(range(len(stream.plan.coords)))


@pytest.mark.parametrize("reader", ["direct", "openslide", "tifffile", "pydicom", "pillow"])
def test_the_strip_at_the_edge_is_read_and_padded(solid, reader):
    pixels = np.full((448 + 40, 448 + 50, 3), GLASS, np.uint8)
    pixels[:, 448:] = solid[: 448 + 40, :50]
    name = {"pydicom": "a.dcm", "pillow": "a.png"}.get(reader, "a.tif")
    if reader == "pydicom":
        save_dicom(name, pixels, photometric="YBR_FULL")
    elif reader == "pillow":
        Image.fromarray(pixels).save(name, dpi=(50_800, 50_800))
    else:
        options = {"direct": TILED, "openslide": TILED | {"compression": "zlib"}, "tifffile": {}}[reader]
        tifffile.imwrite(name, pixels, **options, **HALF_MICRON)
    stream, patches = streamed(name)
    assert stream.plan.slide.reader == reader
    assert stream.plan.coords.tolist() == [[448, 0], [448, 224]]
    assert stream.plan.tissue == pytest.approx(50 / 224, abs=0.01)
    assert abs(patches[0, :, :50].astype(int) - solid[:224, :50]).mean() < 5 and patches[0, :, 51:].min() == 255
    assert [448, 448] in stream.plan.too_sparse.coords.tolist()
    assert not len(plan_of(name, cover_edges=False).coords)


@pytest.fixture(scope="module")
def mrxs(tmp_path_factory, specimen):
    folder = tmp_path_factory.mktemp("mrxs")
    write_mrxs(folder / "a.mrxs", Scan(specimen, 0.4, origin=(3000, 5000)))
    return folder


def end_list_early(level, kept_share):
    index = bytearray(Path("a/Index.dat").read_bytes())
    (empty_page,) = struct.unpack_from("<i", index, 45 + 4 * level)
    _, page = struct.unpack_from("<2i", index, empty_page)
    (count,) = struct.unpack_from("<i", index, page)
    struct.pack_into("<2i", index, page, int(count * kept_share), 0)
    Path("a/Index.dat").write_bytes(index)


def end_in_zeros(name, kept_bytes):
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[:kept_bytes].ljust(len(data), b"\0"))


@pytest.mark.parametrize("loss", ["positions", "index", [0], [0, 1], [1], [3]], ids=str)
def test_an_unfinished_mrxs_copy_is_refused(mrxs, loss):
    shutil.copytree(mrxs, ".", dirs_exist_ok=True)
    if loss == "positions":
        end_in_zeros("a/Data0007.dat", Path("a/Data0007.dat").stat().st_size * 2 // 3)
    elif loss == "index":
        end_in_zeros("a/Index.dat", Path("a/Index.dat").stat().st_size // 2)
    else:
        for level in loss:
            end_list_early(level, 0.3)
    with pytest.raises(SlideError, match=r"unfinished copy|damaged.*Copy"):
        Slide(Path("a.mrxs"))


@pytest.mark.parametrize(("divisions", "dropped"), [(1, 0), (1, 2), (2, 2), (4, 1)])
def test_unscanned_fields_are_no_loss(specimen, divisions, dropped):
    style = MrxsStyle(divisions, overlap=32, missing=((1, 1), (2, 1)), dropped_levels=dropped)
    write_mrxs(Path("a.mrxs"), Scan(specimen, 0.5, origin=(400, 400)), style)
    stream, patches = streamed("a.mrxs")
    assert len(patches) > 5 and not len(stream.unread)


@pytest.mark.parametrize("level", [0, 1])
def test_tiff_tiles_that_one_level_lacks_are_not_glass(solid, level):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(np.tile(solid, (2, 2, 1)), **TILED, **HALF_MICRON)
        writer.write(np.tile(solid, (2, 2, 1))[::2, ::2], **TILED, subfiletype=1)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        counts = np.array(file.pages[level].databytecounts)
        counts[len(counts) // 2 :] = 0
        file.pages[level].tags["TileByteCounts"].overwrite(counts.tolist())
    if level:
        with pytest.raises(SlideError, match="cut short"):
            Slide(Path("a.tif"))
    else:
        stream, _ = streamed("a.tif")
        assert corners(stream.unread) == {(x, y) for x, y in corners(stream.plan.coords) if y >= 1280}


@pytest.mark.parametrize("container", ["ome", "plain"])
def test_every_scan_is_read_and_no_label_or_overview(specimen, solid, container):
    other = np.full_like(solid, (60, 200, 60))
    images = [("label", other, 0.5), ("first", specimen.pixels, 0.5), ("", other, 9), ("second", solid[:, :900], 1)]
    with tifffile.TiffWriter("a.tif", ome=container == "ome") as writer:
        for name, pixels, mpp in images:
            ome = {"metadata": {"Name": name, "PhysicalSizeX": mpp, "PhysicalSizeY": mpp}}
            plain = {"metadata": None, "description": name, "resolution": (1e4 / mpp,) * 2, "resolutionunit": 3}
            writer.write(pixels, **TILED, **(ome if container == "ome" else plain))
    stream, _ = streamed("a.tif")
    plan = stream.plan
    assert plan.slide.canvas[:2] == (3072 + 1800, 2400) and plan.slide.description.omitted is None
    assert not len(plan.inked)
    in_first = plan.coords[:, 0] < 1800
    assert corners(plan.coords[in_first]) == corners(plan_of(save("first.tif", specimen.pixels)).coords)
    assert plan.tissue[~in_first].sum() * PATCH == pytest.approx(1800 * 2400, rel=0.02)
    with Slide(Path("a.tif")) as slide:
        second = cv2.resize(slide.plane(1).read(3072, 0, 1800, 2400), (900, 1200), interpolation=cv2.INTER_AREA)
    assert abs(second.astype(int) - solid[:, :900]).mean() < 4


def test_a_scan_without_a_resolution_is_omitted_and_a_reduced_copy_is_not_a_scan(solid):
    large = np.tile(solid, (2, 2, 1))
    for name, second, omits in [("copy.ome.tif", large[::2, ::2], False), ("scan.ome.tif", large[:2100, :2100], True)]:
        with tifffile.TiffWriter(name) as writer:
            writer.write(large, **TILED, metadata=OME_SCALE)
            writer.write(second, **TILED)
        with Slide(Path(name)) as slide:
            assert slide.canvas[:2] == (2400, 2400) and (slide.description.omitted is not None) == omits


@pytest.mark.parametrize("name", ["z.ome.tif", "imagej.tif", "z.svs", "z.dcm", "z/1.dcm", "a.mrxs"])
def test_a_z_stack_says_that_planes_are_omitted(solid, mrxs, name):
    stack = np.stack([solid[:300, :300]] * 3)
    if name == "z.ome.tif":
        tifffile.imwrite(name, stack, **TILED, metadata=OME_SCALE | {"axes": "ZYXS"})
    elif name == "imagej.tif":
        tifffile.imwrite(name, stack, imagej=True, resolution=(2, 2), metadata={"axes": "ZYXS", "unit": "um"})
    elif name == "z.svs":
        with tifffile.TiffWriter(name) as writer:
            for plane in stack:
                writer.write(plane, **TILED, description="Aperio Image Library\r\n|MPP = 0.5", metadata=None)
    elif name == "z.dcm":
        save_dicom(name, stack[0], TotalPixelMatrixFocalPlanes=3)
    elif name == "z/1.dcm":
        for number, plane in enumerate(stack):
            save_dicom(f"z/{number}.dcm", plane, photometric="YBR_FULL")
    else:
        shutil.copytree(mrxs, ".", dirs_exist_ok=True)
        ini, focus = Path("a/Slidedat.ini"), b"HIER_COUNT = 2\nHIER_1_NAME = Microscope focus level\nHIER_1_COUNT = 3"
        ini.write_bytes(ini.read_bytes().replace(b"\nHIER_COUNT = 1", b"\n" + focus))
    plan = plan_of(name)
    assert len(plan.coords) and "Z-stack of 3 planes" in plan.slide.description.omitted


def two_fragments(solid):
    pixels = np.full((2016, 3360, 3), float(GLASS))
    pixels[448:1568, 448:1568] = solid[:1120, :1120]
    pixels[448:1344, 2240:3136] = solid[:896, :896]
    return pixels


GREEN, BLUE, BLACK = np.array([0.25, 0.78, 0.66]), np.array([0.15, 0.3, 0.75]), np.array([28, 26, 30])


@pytest.mark.parametrize(
    ("place", "pen", "hidden_patches"),
    [
        (np.s_[1680:1900, :], GREEN, 0),
        (np.s_[1680:1900, :], BLACK, 0),
        (np.s_[:, 224:448], BLACK, 0),
        (np.s_[:, 100:448], BLUE, 0),
        (np.s_[:, :448], np.zeros(3), 0),
        (np.s_[1344:, 1800:], np.zeros(3), 0),
        (np.s_[:, 896:1120], BLACK, 5),
        (np.s_[:, 896:1120], GREEN, 5),
        (np.s_[:, 224:896], GREEN, 10),
        (np.s_[224:1568, 2016:], GREEN, 16),
        (np.s_[448:1344, 2240:3136], BLACK, 16),
    ],
)
def test_only_ink_that_covers_tissue_hides_any(solid, place, pen, hidden_patches):
    pixels = two_fragments(solid)
    pixels[place] = pen if pen is BLACK else pixels[place] * pen
    plan = plan_of(save("a.tif", pixels))
    assert len(plan.inked) and corners(plan.under_ink.coords) <= corners(plan.inked)
    assert plan.under_ink.share.sum() == pytest.approx(hidden_patches, rel=0.2)
    assert len(plan.coords) == 25 + 16 - hidden_patches


@pytest.mark.parametrize("density", [0.5, 3])
@pytest.mark.parametrize("kind", ["NPC", "LHP", "NORMAL"])
def test_faded_or_dense_tissue_is_read_or_counted_as_hidden(kind, density):
    pixels = draw_specimen([kind], 1, 1800).pixels
    plan = plan_of(save("a.tif", GLASS * (pixels / GLASS) ** density))
    gaps = plan.too_sparse.share.sum() + (plan.under_ink.share.sum() if density > 1 else 0)
    assert plan.tissue.sum() + gaps == pytest.approx((pixels != GLASS).any(2).sum() / PATCH, rel=0.05)


def test_tissue_with_few_nuclei_shows_through_pen():
    pixels = draw_specimen(["NORMAL"], 1, 2600).pixels[500:2068, 500:2068].astype(float)
    pixels[:, :896] *= GREEN
    assert plan_of(save("a.tif", pixels)).under_ink.share.sum() == pytest.approx(4 * 7, rel=0.1)


def test_pale_tissue_that_faint_pen_turns_grey_is_counted_as_hidden(solid):
    pale = GLASS * (two_fragments(solid) / GLASS) ** 0.3
    pale[:, 2016:] *= 0.55
    plan = plan_of(save("a.tif", pale))
    assert plan.tissue.sum() + plan.under_ink.share.sum() == pytest.approx(25 + 16, rel=0.1)


def test_a_fallback_resolution_only_fills_in(solid):
    tifffile.imwrite("none.tif", solid, **TILED)
    tifffile.imwrite("absurd.tif", solid, **TILED, resolution=(72, 72), resolutionunit="inch")
    for name, right in {"none.tif": 2, "absurd.tif": 2, save("sound.tif", solid): 0.5}.items():
        with Slide(Path(name), fallback_mpp=2) as filled, Slide(Path(name), 1, fallback_mpp=2) as replaced:
            assert (filled.mpp, replaced.mpp) == (right, 1)
