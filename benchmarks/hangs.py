"""Runs `classify` in many fresh processes, with frequent thread switches, beside a busy process."""

import os
import subprocess
import sys
from pathlib import Path

from common import WSI_NPC, arguments, enter, header, row, timed

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--runs", type=int, default=200)
    args = parser.parse_args()
    enter(args.work)
    if not Path("demo/model").exists():
        timed(*WSI_NPC, "demo", "demo")
    Path("switching").mkdir(exist_ok=True)  # reaches the slide's own process too
    Path("switching/sitecustomize.py").write_text("import sys\nsys.setswitchinterval(1e-6)\n")
    search_path = os.pathsep.join(filter(None, [str(Path("switching").absolute()), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"WSI_NPC_THREADS": "4", "PYTHONPATH": search_path}
    command = [
        *WSI_NPC,
        "classify",
        "demo/unseen/synthetic-10.svs",
        "--model",
        "demo/model",
        "--out",
        "hangs",
        "--overwrite",
    ]
    with subprocess.Popen([sys.executable, "-c", "import os\nos.nice(19)\nwhile True: pass"]) as busy:
        try:
            statuses = [
                subprocess.run(command, env=environment, capture_output=True).returncode for _ in range(args.runs)
            ]
        finally:
            busy.kill()
    header("Runs", "Hung or failed")
    row(len(statuses), sum(map(bool, statuses)))
