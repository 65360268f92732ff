"""Writes a scan in 3DHistech's layout: overlapping, jittered camera fields, with the glass around left unscanned."""

import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import imagecodecs
import numpy as np
import simplejpeg

from wsi_npc.geometry import Integers, Pixels
from wsi_npc.slides.planes import SYNTHETIC_MARK
from wsi_npc.synthetic.tissue import Scan
from wsi_npc.tiling.resize import resized

_WIDTH, _HEIGHT, _LEVELS, _ITEMS_PER_PAGE = 340, 256, 7, 128
_SLIDE_ID = "0" * 32
_POSITION_LAYERS = {"raw": "VIMSLIDE_POSITION_BUFFER", "deflated": "StitchingIntensityLayer", "none": "Unused"}


@dataclass(frozen=True)
class MrxsStyle:
    """`dropped_levels` makes a slide that was re-saved at reduced size. `missing` lists (row, column) of fields."""

    divisions: int = 4
    overlap: int = 120
    jitter: int = 23
    positions: Literal["raw", "deflated", "none"] = "raw"
    dropped_levels: int = 0
    missing: tuple[tuple[int, int], ...] = ()
    image_format: Literal["JPEG", "PNG", "JPEGXR"] = "JPEG"


def write_mrxs(path: Path, scan: Scan, style: MrxsStyle = MrxsStyle()) -> None:
    field = np.array([_WIDTH, _HEIGHT]) * style.divisions
    across, down = (np.array(scan.end) // (field - style.overlap) + 2).tolist()
    nominal = np.stack(np.meshgrid(range(across), range(down)), -1) * (field - style.overlap)
    jitter = np.random.default_rng(across).integers(-style.jitter, style.jitter + 1, nominal.shape)
    positions = (nominal + jitter * (style.positions != "none")) >> style.dropped_levels << style.dropped_levels
    scanned = ((positions + field > scan.origin) & (positions < scan.end)).all(-1)
    for place in style.missing:
        scanned[place] = False
    data, levels = [bytearray() for _ in range(_LEVELS)], [list[bytes]() for _ in range(_LEVELS)]

    def store(level: int, x: int, y: int) -> Pixels | None:
        span = 1 << level
        row, down_in_field = divmod(y, style.divisions)
        column, across_in_field = divmod(x, style.divisions)
        rows = slice(row, math.ceil((y + span) / style.divisions))
        columns = slice(column, math.ceil((x + span) / style.divisions))
        if not scanned[rows, columns].any():
            return None
        if level == 0:
            left, top = positions[row, column].tolist()
            image = scan.draw(left + across_in_field * _WIDTH, top + down_in_field * _HEIGHT, _WIDTH, _HEIGHT)
        else:
            packed = np.full((2, _HEIGHT, 2, _WIDTH, 3), 255, np.uint8)
            for i, j in np.ndindex(2, 2):
                if (part := store(level - 1, x + j * span // 2, y + i * span // 2)) is not None:
                    packed[i, :, j] = part
            image = resized(packed.reshape(2 * _HEIGHT, -1, 3), _WIDTH, _HEIGHT)
        encoded = _encoded(image, style)
        levels[level].append(
            struct.pack("<4i", y * across * style.divisions + x, len(data[level]), len(encoded), level)
        )
        data[level].extend(encoded)
        return image

    for y in range(0, down * style.divisions, 1 << _LEVELS - 1):
        for x in range(0, across * style.divisions, 1 << _LEVELS - 1):
            store(_LEVELS - 1, x, y)
    buffer = _position_buffer(positions >> style.dropped_levels, scanned.ravel().tolist(), style)
    folder = path.with_suffix("")
    folder.mkdir(exist_ok=True)
    for number, content in enumerate([*map(bytes, data), buffer]):
        (folder / f"Data{number:04}.dat").write_bytes(content)
    position_record = struct.pack("<5i", 0, 0, 0, len(buffer), _LEVELS)
    (folder / "Index.dat").write_bytes(_index([*levels[style.dropped_levels :], [position_record]]))
    (folder / "Slidedat.ini").write_text(_ini(scan, style, across, down), "utf-8-sig")
    path.write_bytes(simplejpeg.encode_jpeg(resized(scan.specimen.pixels, 256, 256)))


def _encoded(image: Pixels, style: MrxsStyle) -> bytes:
    if style.image_format == "JPEG":
        return bytes(simplejpeg.encode_jpeg(image, 85, colorsubsampling="422"))
    encode = imagecodecs.png_encode if style.image_format == "PNG" else imagecodecs.jpegxr_encode
    return bytes(encode(image))


def _position_buffer(positions: Integers, scanned: list[bool], style: MrxsStyle) -> bytes:
    records = zip(scanned, positions.reshape(-1, 2).tolist(), strict=True)
    buffer = b"".join(struct.pack("<B2i", 1, *place) if seen else bytes(9) for seen, place in records)
    return zlib.compress(buffer) if style.positions == "deflated" else buffer


def _index(chains: list[list[bytes]]) -> bytes:
    """A chain for each zoom level, and a last one for the position buffer."""
    header = b"01.02" + _SLIDE_ID.encode()
    table_at = len(header) + 8
    pages_at, pages, table = table_at + 4 * len(chains), bytearray(), b""
    for items in chains:
        table += struct.pack("<i", pages_at + len(pages))
        parts = [[], *(items[start : start + _ITEMS_PER_PAGE] for start in range(0, len(items), _ITEMS_PER_PAGE))]
        for part in parts:
            body = b"".join(part)
            following = 0 if part is parts[-1] else pages_at + len(pages) + 8 + len(body)
            pages += struct.pack("<2i", len(part), following) + body
    return header + struct.pack("<2i", table_at, pages_at - 4) + table + pages


def _ini(scan: Scan, style: MrxsStyle, across: int, down: int) -> str:
    levels = range(style.dropped_levels, _LEVELS)
    layer = _POSITION_LAYERS[style.positions]
    sections: dict[str, dict[str, object]] = {
        "GENERAL": {
            "SLIDE_ID": _SLIDE_ID,
            "SLIDE_TYPE": "SLIDE_TYPE_BRIGHTFIELD",
            "PROJECT_NAME": SYNTHETIC_MARK,
            "IMAGENUMBER_X": across * style.divisions,
            "IMAGENUMBER_Y": down * style.divisions,
            "CameraImageDivisionsPerSide": style.divisions,
            "OBJECTIVE_MAGNIFICATION": scan.objective,
        },
        "HIERARCHICAL": {"INDEXFILE": "Index.dat", "HIER_COUNT": 1, "HIER_0_NAME": "Slide zoom level"}
        | {"HIER_0_COUNT": len(levels), **{f"HIER_0_VAL_{n}_SECTION": f"LEVEL_{k}" for n, k in enumerate(levels)}}
        | {"NONHIER_COUNT": 1, "NONHIER_0_NAME": layer, "NONHIER_0_COUNT": 1, "NONHIER_0_VAL_0": "default"},
        "DATAFILE": {"FILE_COUNT": _LEVELS + 1, **{f"FILE_{n}": f"Data{n:04}.dat" for n in range(_LEVELS + 1)}},
    }
    for level in levels:
        sections[f"LEVEL_{level}"] = {
            "IMAGE_CONCAT_FACTOR": level if level == levels[0] else 1,
            "IMAGE_FORMAT": style.image_format,
            "IMAGE_FILL_COLOR_BGR": 0xFFFFFF,
            "DIGITIZER_WIDTH": _WIDTH,
            "DIGITIZER_HEIGHT": _HEIGHT,
            **{f"OVERLAP_{axis}": style.overlap / 2**level for axis in "XY"},
            **{f"MICROMETER_PER_PIXEL_{axis}": scan.mpp * 2**level for axis in "XY"},
        }
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items()) for name, keys in sections.items()
    )
