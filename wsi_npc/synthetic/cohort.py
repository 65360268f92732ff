"""The demo's cohort: slides, annotations and a manifest."""

from pathlib import Path

import shapely

from wsi_npc.files import csv_text, write_atomically, write_json
from wsi_npc.machine import threaded_map
from wsi_npc.slides.slide import Slide
from wsi_npc.synthetic.mrxs_writer import write_mrxs
from wsi_npc.synthetic.svs_writer import write_svs
from wsi_npc.synthetic.tissue import Scan, draw_specimen

_CARCINOMA, _BENIGN = ("NORMAL", "NPC", "LHP", "NPI", "NPC"), ("NORMAL", "LHP", "NPI")
_SCANNERS = [(".mrxs", 0.2325, 20), (".svs", 0.5, 20), (".svs", 0.25, 40), (".mrxs", 0.125, 40)]
_PATIENTS = 8
_DISEASED = (1, 4, 6, 7, 9)  # each scanner has both diagnoses, so that it gives neither away


def write_slide(path: Path, scan: Scan, annotations: Path | None = None) -> None:
    """Write an SVS or MRXS slide and, optionally, its regions as QuPath would export them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (write_mrxs if path.suffix == ".mrxs" else write_svs)(path, scan)
    if annotations:
        with Slide(path) as slide:
            corner = slide.description.canvas.bounds[:2]
        features = [
            {
                "type": "Feature",
                "geometry": shapely.transform(shape, lambda points: points - corner).__geo_interface__,
                "properties": {"objectType": "annotation", "classification": {"name": name, "color": [200, 0, 0]}},
            }
            for name, shape in scan.regions()
        ]
        write_json(annotations / f"{path.stem}.geojson", {"type": "FeatureCollection", "features": features})


def write_cohort(folder: Path) -> None:
    """Annotated slides in slides/, and two slides of further patients in unseen/."""

    def write(number: int) -> list[str]:
        unseen, diseased = number > _PATIENTS, number in _DISEASED
        suffix, mpp, objective = _SCANNERS[(number - 1) % len(_SCANNERS)]
        specimen = draw_specimen(_CARCINOMA if diseased else _BENIGN, number)
        scan = Scan(specimen, mpp, objective, (9000, 21_000) if suffix == ".mrxs" else (0, 0))
        path = folder / ("unseen" if unseen else "slides") / f"synthetic-{number:02}{suffix}"
        write_slide(path, scan, None if unseen else folder / "annotations")
        return [path.stem, f"P{number:02}", "NPC" if diseased else "benign"]

    rows = list(threaded_map(write, range(1, _PATIENTS + 3), 2))
    write_atomically(folder / "cohort.csv", csv_text(("slide_id", "patient_id", "diagnosis"), rows))
