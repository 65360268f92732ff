"""`wsi-npc view`."""

import logging
import threading
import time
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

from waitress import create_server

from wsi_npc.errors import InputError
from wsi_npc.machine import core_count
from wsi_npc.models.card import read_card
from wsi_npc.settings import RESULTS, StrPath, require_range
from wsi_npc.viewer.app import LARGEST_REQUEST, create_app
from wsi_npc.viewer.visit import Workstation, reader_name


class Viewer:
    """A running server on this machine's loopback address. Open `url`, and `close` it when done."""

    def __init__(self, station: Workstation, port: int, reader: str = "") -> None:
        self._station = station
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a browser always asks for many tiles at once
        try:
            self._server = create_server(
                create_app(station),
                host="127.0.0.1",
                port=port,
                threads=core_count() + 4,
                max_request_body_size=LARGEST_REQUEST,
            )
        except OSError as error:
            raise InputError(f"Cannot listen on port {port} ({error.strerror}). Choose another --port.") from error
        query = urlencode({"token": station.token} | ({"reader": reader} if reader else {}))
        self.url = f"http://127.0.0.1:{self._server.effective_port}/?{query}"
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        while self._thread.is_alive():
            time.sleep(0.2)  # on Windows, Ctrl-C does not interrupt a join

    def close(self) -> None:
        self._server.task_dispatcher.shutdown()
        self._server.trigger.pull_trigger(lambda: self._server.asyncore.close_all(self._server._map))
        self._thread.join(timeout=5)
        self._station.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def view(
    results: StrPath = RESULTS, *, port: int = 0, reader: str = "", blind: bool = False, model: StrPath | None = None
) -> Viewer:
    """Serve a results folder. Port 0 takes any free one. `model` is needed only if it has moved since `classify`."""
    require_range("--port", port, 0, 65_535)
    if model is not None:
        read_card(Path(model))
    station = Workstation(Path(results), None if model is None else Path(model).absolute(), blind)
    if not station.catalogue.workspace.is_dir() and not station.catalogue.slide_ids():
        raise InputError(f"There are no results in {results}. Run `wsi-npc classify`, or name its --out folder.")
    return Viewer(station, port, reader_name(reader))
