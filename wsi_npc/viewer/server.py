"""`wsi-npc view`."""

import logging
import secrets
import threading
from pathlib import Path
from typing import Self

from waitress import create_server

from wsi_npc.errors import InputError
from wsi_npc.machine import core_count
from wsi_npc.results.folder import Results
from wsi_npc.results.worklist import Worklist
from wsi_npc.settings import RESULTS, StrPath, require_range
from wsi_npc.viewer.app import create_app


class Viewer:
    """A running server on this machine's loopback address. Open `url`, and `close` it when done."""

    def __init__(self, results: Path, port: int) -> None:
        token = secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a browser always asks for many tiles at once
        try:
            self._server = create_server(
                create_app(results, token), host="127.0.0.1", port=port, threads=core_count() + 2
            )
        except OSError as error:
            raise InputError(f"Cannot listen on port {port} ({error.strerror}). Choose another --port.") from error
        self.url = f"http://127.0.0.1:{self._server.effective_port}/?token={token}"
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self._server.task_dispatcher.shutdown()
        self._server.trigger.pull_trigger(lambda: self._server.asyncore.close_all(self._server._map))
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def view(results: StrPath = RESULTS, *, port: int = 0) -> Viewer:
    """Serve a results folder. Port 0 takes any free one."""
    require_range("--port", port, 0, 65_535)
    if not Worklist(Results(Path(results))).rows:
        raise InputError(f"There are no results in {results}. Run `wsi-npc classify`, or name its --out folder.")
    return Viewer(Path(results), port)
