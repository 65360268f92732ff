"""The viewer's web application. It answers only requests that carry its token and name this machine."""

import secrets
from pathlib import Path

from flask import Flask, Response, abort, g, request, send_from_directory
from jinja2 import ChoiceLoader, PackageLoader
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from wsi_npc.errors import WsiNpcError, describe_os_error
from wsi_npc.reports.style import RESEARCH_NOTICE, interval, percent
from wsi_npc.schema import explain_invalid
from wsi_npc.viewer import correction_routes, slide_routes, worklist_routes
from wsi_npc.viewer.feature_cache import NotReadyError
from wsi_npc.viewer.visit import Visit, Workstation

LARGEST_REQUEST = 1 << 20

_STATIC = Path(__file__).parent / "static"
# Python would take these from the Windows registry, where .js is often plain text, which a browser refuses to run.
_TYPES = {".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # under "no-referrer", a browser may give its origin as null
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(station: Workstation) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=LARGEST_REQUEST)
    templates = ChoiceLoader([PackageLoader("wsi_npc.viewer"), PackageLoader("wsi_npc.reports")])
    app.jinja_options = {"loader": templates, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(percent=percent, interval=interval)
    app.jinja_env.globals.update(research_notice=RESEARCH_NOTICE, static=f"/.static/{station.token}")

    @app.before_request
    def admit() -> None:
        token = (request.view_args or {}).get("token") or request.args.get("token", "")
        if not secrets.compare_digest(token.encode(), station.token.encode()):
            abort(403, "Open the whole address that `wsi-npc view` printed. It changes each time the viewer starts.")
        if request.method not in ("GET", "HEAD") and request.origin != request.host_url.rstrip("/"):
            abort(403, "Only the viewer's own pages may make changes.")
        g.visit = Visit(station)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    # Slide IDs never start with a dot. The token is in the path because a module's imports drop the query.
    @app.get("/.static/<token>/<name>")
    def static_file(token: str, name: str) -> Response:
        folder = leaflet.BASE_DIR if name.startswith("leaflet.") else _STATIC
        return send_from_directory(folder, name, mimetype=_TYPES.get(Path(name).suffix) or abort(404))

    for routes in (worklist_routes, slide_routes, correction_routes):
        app.register_blueprint(routes.blueprint)
    _explain_errors(app)
    return app


def _explain_errors(app: Flask) -> None:
    """As plain text, which the pages show."""

    def text(message: object, status: int | None) -> Response:
        return Response(str(message), status, mimetype="text/plain")

    app.register_error_handler(NotReadyError, lambda error: text(error, 202))
    app.register_error_handler(WsiNpcError, lambda error: text(error, 409))
    app.register_error_handler(OSError, lambda error: text(describe_os_error(error), 409))
    app.register_error_handler(ValidationError, lambda error: text(explain_invalid(error), 400))
    app.register_error_handler(HTTPException, lambda error: text(error.description, error.code))
