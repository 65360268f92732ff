import os
import re
import shutil
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from helpers import COMMAND, SCALE, contents, make_slide, run

import wsi_npc
from wsi_npc import Compute, Scale, Store, StoreError
from wsi_npc.batch import runner, spreading
from wsi_npc.batch.spreading import run_jobs, share_of_machine
from wsi_npc.machine import core_count
from wsi_npc.synthetic.tissue import draw_specimen

SMALL_PATCHES = ["--patch-size", "64", "--mpp", "0.5", "--overlap", "0.5"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


@pytest.fixture(scope="module")
def reference(cohort, tmp_path_factory):
    store = tmp_path_factory.mktemp("reference") / "patches.zarr"
    assert run("tile", cohort / "slides", "--out", store, *SMALL_PATCHES).returncode == 0
    return contents(store)


def test_a_crash_or_a_hang_costs_one_job():
    jobs, outcomes = {"crash": partial(os._exit, 11), "hang": partial(time.sleep, 600), "cores": core_count}, {}
    run_jobs(jobs, Compute(workers=1, timeout=2), outcomes.__setitem__, default_workers=1)
    assert "crashed" in outcomes["crash"].reason and "hung" in outcomes["hang"].reason
    assert list(outcomes) == list(jobs) and outcomes["cores"] == core_count()


def test_workers_share_the_cores_and_take_a_gpu_each(monkeypatch):
    outcomes = {}
    run_jobs(dict.fromkeys("ab", core_count), Compute(workers=2), outcomes.__setitem__, default_workers=1)
    assert outcomes == dict.fromkeys("ab", max(1, core_count() // 2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [share_of_machine(rank, 1, 2)["CUDA_VISIBLE_DEVICES"] for rank in range(3)] == ["4", "6", "4"]


def test_finished_slides_are_skipped_only_while_nothing_changes(specimen):
    make_slide("a.mrxs", specimen)
    make_slide("b.svs", specimen)
    wsi_npc.tile(".", scale=SCALE)
    before = contents("patches.zarr")
    Path("a.mrxs").write_text("the preview says nothing about the data")
    assert wsi_npc.tile(".", scale=SCALE).skipped == ["a", "b"]
    with pytest.raises(StoreError, match=r"mpp 1\.0, not 2"):
        wsi_npc.tile(".", scale=Scale(64, 2))
    with pytest.raises(StoreError, match="would lose"):
        wsi_npc.tile("a.mrxs", scale=Scale(64, 2), overwrite=True)
    Path("patches.zarr/b/patches/c.0.0.0.0").unlink()
    make_slide("a.mrxs", draw_specimen(("NPC", "NPI"), 9, 1800))
    report = wsi_npc.tile(".", scale=SCALE)
    assert "--overwrite" in report.failed["a"] and report.done == ["b"] and contents("patches.zarr") == before
    assert wsi_npc.tile(".", scale=Scale(64, 2), overwrite=True).exit_status == 0
    assert {slide.attributes["mpp"] for slide in Store("patches.zarr").slides.values()} == {2}


def test_a_killed_run_is_finished_by_the_same_command(cohort, reference):
    command = ["tile", cohort / "slides", *SMALL_PATCHES]
    process = subprocess.Popen([*COMMAND, *command], stderr=subprocess.DEVNULL)
    wait_for(lambda: Path("patches.zarr/s0").exists())
    process.kill()
    process.wait()
    assert all(slide.is_whole() for slide in Store("patches.zarr").slides.values())
    assert run(*command).returncode == 0 and contents("patches.zarr") == reference


def test_a_full_disk_loses_nothing(cohort, reference):
    resource = pytest.importorskip("resource")
    command = ["tile", cohort / "slides", *SMALL_PATCHES]
    full = run(*command, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1_000_000,) * 2))
    assert full.returncode == 1 and "too large" in full.stderr and not Store("patches.zarr").slides
    assert run(*command).returncode == 0 and contents("patches.zarr") == reference


def test_two_runs_share_a_store(cohort, reference):
    processes = [subprocess.Popen([*COMMAND, "tile", cohort / "slides", *SMALL_PATCHES]) for _ in range(2)]
    assert [process.wait(200) for process in processes] == [0, 0] and contents("patches.zarr") == reference


def test_a_cluster_that_loses_a_worker_gives_the_local_result(cohort, reference, results):
    dask, log = [sys.executable, "-m", "dask"], Path("scheduler.log")
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with log.open("w") as file:
        processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *quiet], stderr=file)]
    try:
        address = wait_for(lambda: re.search(r"Scheduler at: +(\S+)", log.read_text()))[1]
        worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *quiet]
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # The survivor is known to the scheduler by another name than its own, as behind a firewall.
        renamed = [
            *worker[: -len(quiet)],
            *quiet[2:],
            "--listen-address",
            f"tcp://127.0.0.1:{port}",
            "--contact-address",
            f"tcp://localhost:{port}",
        ]
        processes += [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in (worker, renamed)]
        wait_for(lambda: log.read_text().count("Register worker") == 2)
        processes.append(
            subprocess.Popen([*COMMAND, "tile", cohort / "slides", *SMALL_PATCHES, "--scheduler", address])
        )
        wait_for(lambda: list(Path("patches.zarr").glob("s?")))
        processes[1].kill()
        assert processes[-1].wait(200) == 0 and contents("patches.zarr") == reference
        options = "--model", cohort / "model", "--manifest", cohort / "cohort.csv", "--scheduler", address
        assert run("classify", cohort / "unseen", *options).returncode == 0 and contents("results") == contents(results)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_classify_skips_finished_slides_and_restores_lost_files(cohort, results):
    shutil.copytree(results, "results")
    Path("results/s7/overlay.png").unlink()
    report = wsi_npc.classify(cohort / "unseen", model=cohort / "model")
    assert (report.skipped, report.done) == (["s6"], ["s7"]) and contents("results") == contents(results)


def test_a_lone_slide_that_hangs_is_given_up():
    outcomes = {}
    run_jobs({"a": partial(time.sleep, 600)}, Compute(timeout=1), outcomes.__setitem__, default_workers=8)
    assert "hung" in outcomes["a"].reason


def test_a_numbered_gpu_keeps_its_number_and_one_worker(monkeypatch):
    for module in (runner, spreading):
        monkeypatch.setattr(module, "gpu_count", lambda: 2)
        monkeypatch.setattr(module, "resolve_device", lambda device: "cuda" if device == "auto" else device)
    assert [runner.default_gpu_workers(device) for device in ("auto", "cuda:0", "cuda:1", "cpu")] == [2, 1, 1, 0]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for device, expected in (("cuda:1", {None}), ("auto", {"0", "1"})):
        seen = {}
        jobs = dict.fromkeys("ab", partial(os.getenv, "CUDA_VISIBLE_DEVICES"))
        run_jobs(jobs, Compute(workers=2), seen.__setitem__, default_workers=1, device=device)
        assert set(seen.values()) == expected
