"""The viewer: what offered corrections gain, the time from key to redrawn map, and a worklist of 5,000 slides.

The model is trained without one of Kather's slides. For `corrections`, that slide's patches are laid out once each as a
slide; half of them may be offered, their true labels stand in for a reader, and the other half are scored.
"""

import base64
import json
import shutil
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from common import WSI_NPC, arguments, enter, header, made_slide, row
from PIL import Image
from playwright.sync_api import sync_playwright

import wsi_npc
from wsi_npc.results.folder import Results
from wsi_npc.results.reviews import Opinion, result_version, save_review
from wsi_npc.results.strokes import paint, squares
from wsi_npc.viewer.app import create_app
from wsi_npc.viewer.visit import Workstation

MODEL, POSITIVE = Path("model"), "01_TUMOR"
MPP, SIDE, COLUMNS = 0.495, 150, 23
COUNTS, DRAWS = (0, 25, 50, 100), 5

# Resolves once the new map has been drawn and shown.
TIME_THE_KEY = """() => {
  const progress = document.getElementById("progress");
  window.elapsed = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const done = () => resolve(performance.now() - timeStamp);
    new MutationObserver(() => {
      if (progress.textContent.startsWith("Refitted")) requestAnimationFrame(() => requestAnimationFrame(done));
    }).observe(progress, { childList: true });
  }, { once: true, capture: true }));
}"""


def train(kather, unseen):
    wsi_npc.import_patches(kather, "patches.zarr", mpp=MPP, slide_id=r"(CRC-Prim-HE-\d\d)", ignore_classes=["08_EMPTY"])
    rows = (f"{name},{'test' if unseen in name else 'train'}" for name in wsi_npc.Store("patches.zarr").slide_ids())
    Path("splits.csv").write_text("\n".join(["slide_id,split", *rows]))
    wsi_npc.train("patches.zarr", MODEL, splits="splits.csv", epochs=5)


def fresh_results(slide, **options):
    made = Path(f"{slide.stem}-results")
    assert not wsi_npc.classify(slide, made, model=MODEL, positive=POSITIVE, **options).failed
    (made / "reviews.sqlite").unlink(missing_ok=True)
    return made


def laid_out(kather, unseen):
    """Returns each patch's class by its corner."""
    files = sorted(kather.glob(f"0[1-7]*/*{unseen}*"))
    pixels, truth = np.full((-(-len(files) // COLUMNS) * SIDE, COLUMNS * SIDE, 3), 255, np.uint8), {}
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for number, file in enumerate(files):
        x, y = number % COLUMNS * SIDE, number // COLUMNS * SIDE
        pixels[y : y + SIDE, x : x + SIDE], mask[y : y + SIDE, x : x + SIDE] = Image.open(file).convert("RGB"), 255
        truth[x, y] = file.parent.name
    if not Path("unseen.tiff").exists():
        Image.fromarray(mask).save("unseen.png")
        tifffile.imwrite("unseen.tiff", pixels, tile=(256, 256), resolution=(1e4 / MPP,) * 2, resolutionunit=3)
    return truth


def scores(cells, truth, corners):
    """Accuracy and balanced accuracy in %."""
    labels = np.frombuffer(base64.b64decode(cells["labels"]), "<u2").reshape(-1, cells["box"]["width"] // SIDE)
    names = [None, *(entry["name"] for entry in cells["classes"])]
    true = np.array([truth[corner] for corner in corners])
    right = true == [names[labels[y // SIDE, x // SIDE]] for x, y in corners]
    return 100 * right.mean(), 100 * np.mean([right[true == name].mean() for name in set(true)])


def reading(results, truth, seed, takes_offers):
    """The scores after each of COUNTS, through the requests that the page makes."""
    (results / "reviews.sqlite").unlink(missing_ok=True)
    station, corners = Workstation(results, MODEL), list(truth)
    shuffled = [corners[number] for number in np.random.default_rng(seed).permutation(len(corners))]
    scored, open_to_labels = shuffled[::2], shuffled[1::2]
    client, version = create_app(station).test_client(), result_version(station.catalogue.summary("unseen"))
    options = {
        "query_string": {"token": station.token, "reader": "truth", "version": version},
        "headers": {"Origin": "http://localhost"},
    }

    def post(action, **body):
        while (response := client.post(f"/unseen/{action}", json=body, **options)).status_code == 202:
            pass
        assert response.status_code == 200, response.text
        return response.json

    found = []
    for count in range(max(COUNTS) + 1):
        if takes_offers or count in COUNTS:
            preview = post("preview", passed=scored)
        if count in COUNTS:
            found.append(scores(preview["cells"], truth, scored))
        corner = tuple(preview["offer"]) if takes_offers else open_to_labels[count]
        post("paint", name=truth[corner], corners=[corner], side=SIDE)
    station.close()
    return found


def corrections(shared, unseen):
    truth = laid_out(shared / "data/kather2016", unseen)
    results = fresh_results(Path("unseen.tiff"), tissue="unseen.png")
    header(f"Labels, mean ± SD of {DRAWS} draws", *COUNTS)
    for name, takes_offers in (("Offered", True), ("Random", False)):
        found = np.array([reading(results, truth, seed, takes_offers) for seed in range(DRAWS)])
        for measure, values in zip(("accuracy", "balanced accuracy"), found.transpose(2, 1, 0), strict=True):
            row(f"{name}: {measure}, %", *(f"{draws.mean():.1f} ± {draws.std(ddof=1):.1f}" for draws in values))


@contextmanager
def serving(results):
    command = [*WSI_NPC, "view", results, "--reader", "timing", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def redraw(shared, unseen):
    classes = "01_TUMOR,02_STROMA,03_COMPLEX,04_LYMPHO,05_DEBRIS"
    slide = made_slide(shared, "biopsy.svs", f"--mpp {MPP} --objective 20 --glob *{unseen}* --classes {classes}")
    results = Results(fresh_results(slide))
    shutil.rmtree(results.workspace / "features", ignore_errors=True)
    summary = results.summary(slide.stem)
    result, rng = results.result(summary), np.random.default_rng(0)
    header(f"{summary.tissue_mm2:.0f} mm², {summary.patches} patches", "Seconds, median", "Slowest")
    with serving(results.folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 657})
        page.goto(address)
        page.get_by_role("link", name=slide.stem).click()
        page.wait_for_selector("body[data-ready]")

        def press_refit():
            page.evaluate(TIME_THE_KEY)
            page.keyboard.press("r")
            return page.evaluate("window.elapsed") / 1000

        def label(count):
            """With the model's own labels, a fifth of them changed: the time does not depend on the truth."""
            rows = rng.choice(summary.patches, count, replace=False)
            labels = np.where(rng.random(count) < 0.2, rng.integers(5, size=count), result.labels[rows])
            for number in set(labels):
                shape = squares(result.coords[rows[labels == number]], SIDE)
                paint(results, summary, "timing", result.facts.classes[number], shape)

        label(10)
        row("The first refit, which reads the slide", press_refit(), "")
        for title, count in (("About 100", 90), ("About 1,000", 900)):
            label(count)
            times = []
            for _ in range(5):
                label(1)
                times.append(press_refit())
            row(f"{title} scattered labels: key to redrawn map", statistics.median(times), max(times))


def worklist(shared, unseen, count=5000):
    laid_out(shared / "data/kather2016", unseen)
    source, many = fresh_results(Path("unseen.tiff"), tissue="unseen.png") / "unseen", Results(Path("many-results"))
    if not many.folder.exists():
        fields = json.loads((source / "summary.json").read_text())
        for number in range(count):
            (folder := many.folder / f"slide-{number}").mkdir(parents=True)
            own = {"slide_id": folder.name, "patient_id": f"P{number // 2}", "site": f"site {number % 4}"}
            (folder / "summary.json").write_text(json.dumps(fields | own | {"score": number / count}))
            shutil.copy(source / ".wsi-npc-files.json", folder)
            if number % 2:
                summary = many.summary(folder.name)
                opinion = Opinion(call="benign", comment="seen", verdicts=[None] * len(summary.foci), after=None)
                save_review(many, summary, "timing", opinion, blinded=False)
    station = Workstation(many.folder)
    client = create_app(station).test_client()

    def seconds(path, **query):
        start = time.perf_counter()
        assert client.get(path, query_string={"token": station.token, "reader": "timing", **query}).status_code < 400
        return time.perf_counter() - start

    header(f"{count:,} slides, half of them reviewed", "Seconds in the server")
    row("The first page after starting", seconds("/"))
    row("A search, sorted", statistics.median(seconds("/", search=f"P1{n}", sort="patient") for n in range(5)))
    row("The next unreviewed slide", statistics.median(seconds("/slide-9/go/unreviewed") for _ in range(5)))
    row("Looking for changes", statistics.median(seconds("/.changes") for _ in range(5)))
    (many.folder / "slide-0/summary.json").touch()
    row("The page after a slide is classified", seconds("/"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (corrections, redraw, worklist)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--slide", default="07", help="the one to hold out")
    options = parser.parse_args()
    unseen = f"HE-{options.slide}"
    enter(options.work / f"viewer-{options.slide}")
    if not MODEL.exists():
        train(options.shared / "data/kather2016", unseen)
    for name in options.parts:
        parts[name](options.shared, unseen)
