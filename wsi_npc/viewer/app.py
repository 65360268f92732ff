"""The viewer's web application. It answers only requests that carry its token and name this machine."""

import secrets
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request, send_from_directory
from xstatic.pkg import leaflet

from wsi_npc.errors import InputError, SlideError
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.reports.result_pages import worklist_page
from wsi_npc.reports.style import jpeg, render
from wsi_npc.results.folder import Results
from wsi_npc.results.schema import Summary
from wsi_npc.results.worklist import Worklist
from wsi_npc.slides.discovery import find_slides
from wsi_npc.slides.identity import fingerprint
from wsi_npc.slides.naming import naming_problem
from wsi_npc.slides.slide import Slide
from wsi_npc.viewer.tiles import FULL_ZOOM, TILE_SIZE, read_tile

_FILES = ("report.html", "overlay.png", "thumbnail.jpg")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@lru_cache(maxsize=3)
def _open_slide(path: str, mpp: float, expected: str) -> Slide:
    if not Path(path).exists() or fingerprint(find_slides(path)[0]) != expected:
        raise SlideError(f"it is no longer at {path}, or has changed")
    return Slide(Path(path), mpp)


def _slide_of(summary: Summary) -> Slide:
    if not Path(summary.path).exists():
        _open_slide.cache_clear()
    return _open_slide(summary.path, summary.source_mpp, summary.inputs.fingerprint)


def create_app(folder: Path, token: str) -> Flask:
    results = Results(folder.resolve())
    # Slide IDs never start with a dot, so these paths cannot meet one.
    app = Flask(__name__, static_url_path="/.static")
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    def summary_of(slide_id: str) -> Summary:
        summary = None if naming_problem(slide_id) else results.summary(slide_id)
        return summary or abort(404)

    @app.errorhandler(InputError)
    def explain(error: InputError) -> Response:
        return Response(str(error), 409, mimetype="text/plain")

    @app.before_request
    def require_token() -> None:
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole address that `wsi-npc view` printed.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def worklist() -> str:
        return worklist_page(Worklist(results), token)

    @app.get("/.leaflet/<name>")
    def leaflet_file(name: str) -> Response:
        return send_from_directory(leaflet.BASE_DIR, name)

    @app.get("/<slide_id>/<name>")
    def result_file(slide_id: str, name: str) -> Response:
        summary_of(slide_id)
        return send_from_directory(results.folder, f"{slide_id}/{name}") if name in _FILES else abort(404)

    @app.get("/<slide_id>/view")
    def viewer(slide_id: str) -> str:
        summary, unavailable = summary_of(slide_id), None
        try:
            _slide_of(summary)
        except (SlideError, OSError) as error:
            unavailable = f"The slide file has moved or cannot be opened ({error}), so this is its saved overlay."
        order = [row.case.slide_id for row in Worklist(results).rows if row.summary]
        padded = [None, *order, None]
        place = padded.index(summary.slide_id) if summary.slide_id in order else abort(404)
        neighbours = {"previous": padded[place - 1], "next": padded[place + 1]}
        data = _map_data(results.result(summary), summary)
        return render("viewer.html", slide=summary, token=token, unavailable=unavailable, data=data, **neighbours)

    @app.get("/<slide_id>/cells")
    def cells(slide_id: str) -> Response:
        result = results.result(summary_of(slide_id))
        heatmap = result.heatmap
        untrusted = heatmap.covered & ~heatmap.trusted
        layers = np.dstack([result.cell_labels + 1, untrusted, np.rint(255 * heatmap.probabilities)])
        return Response(layers.astype(np.uint8).tobytes(), mimetype="application/octet-stream")

    @app.get(f"/<slide_id>/tiles/<int(max={FULL_ZOOM}):zoom>/<int:column>/<int:row>.jpg")
    def tile(slide_id: str, zoom: int, column: int, row: int) -> Response:
        try:
            return Response(jpeg(read_tile(_slide_of(summary_of(slide_id)), zoom, column, row)), mimetype="image/jpeg")
        except (SlideError, OSError):
            abort(404)

    return app


def _map_data(result: SlideResult, summary: Summary) -> dict[str, Any]:
    heatmap = result.heatmap
    return {
        "fullZoom": FULL_ZOOM,
        "tileSize": TILE_SIZE,
        "mpp": summary.source_mpp,
        "bounds": summary.bounds.model_dump(),
        "foci": [focus.model_dump() for focus in summary.foci],
        "colours": [figures.colour for figures in summary.classes.values()],
        "heatmap": heatmap.box._asdict(),
        "cell": heatmap.cell,
        "extent": summary.grid.extent,
    }
