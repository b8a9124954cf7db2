"""The cache's rules, through the command line on both sensors."""

import os
import pickle
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from askance import camera, lidar
from askance.errors import InputError
from askance.execution.options import RunOptions, run_context
from askance.models.command import worker_source
from tests.support import camera as toy
from tests.support.toy_detector import write_toy_kitti

MODEL = """
import os, pathlib, signal
from tests.support import camera, toy_detector

def load():
    def detect(inputs):
        with open("calls", "a") as log:
            log.write(".")
        if os.path.getsize("calls") == int(os.environ.get("STOP_AT", 0)):
            os.kill(os.getpid(), int(os.environ["STOP_WITH"]))
        if not ({works}):
            return [([], [], [])] * len(inputs)
        return (toy_detector.perfect() if inputs[0].ndim == 2 else camera.ToyDetector())(inputs)

    detect.classes, detect.fingerprint, detect.batch_size = camera.NAMES, {fingerprint!r}, 1
    return detect
"""
LATE = "import os, pathlib\nWORKS = pathlib.Path(os.environ['CHECKPOINT']).read_text() == 'good'\n"
REUSED = re.compile(r"Reused (\d+) of (\d+) answers")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    write_toy_kitti(Path("kitti"), frames=12)
    toy.write_images(Path("stills"), [toy.scene(seed) for seed in range(3)])
    for name in ("good", "broken"):
        Path(name).write_text(name)
    monkeypatch.setenv("CHECKPOINT", "good")


@pytest.fixture(params=["lidar", "camera"])
def audit(request, run_cli):
    """Audits `model.py`. Adds to the run whether the model `found` objects, and its counts."""

    def run(*options, model="python:model.py:load", out="out"):
        sys.modules.pop("late", None)
        before = Path("calls").stat().st_size if Path("calls").exists() else 0
        if request.param == "lidar":
            arguments = "lidar audit kitti --attack blind:0.1 --no-check --fail-under clean=40"
        else:
            arguments = "camera audit stills --attack noise --recipe paper"
        result = run_cli(*arguments.split(), "--model", model, "--out", out, *options)
        result.calls = Path("calls").stat().st_size - before
        if counts := REUSED.search(result.err):
            result.reused, result.needed = map(int, counts.groups())
            result.figures = Path(out, "results.json").read_bytes()
            if request.param == "lidar":
                result.found = {0: True, 1: False}[result.status]
            else:
                result.found = camera.AuditResults.load(f"{out}/results.json").attacks[0].attempted > 0
        return result

    return run


def write_model(works="True", fingerprint=None):
    Path("model.py").write_text(MODEL.format(works=works, fingerprint=fingerprint))


@pytest.mark.parametrize(
    "works",
    [
        "__import__('late').WORKS",
        "open(os.path.expandvars('$CHECKPOINT')).read() == 'good'",
        "not os.path.exists('override')",
        "__import__('safetensors.numpy').numpy.load_file('weights')['gain'].any()",
    ],
)
def test_a_model_that_broke_is_not_passed_on_its_old_answers(audit, monkeypatch, works):
    write_model(works)
    Path("late.py").write_text(LATE)
    save_file({"gain": np.ones(1)}, "weights")
    assert audit().found
    monkeypatch.setenv("CHECKPOINT", "broken")
    Path("override").touch()
    save_file({"gain": np.zeros(1)}, "weights")
    broken = audit()
    assert (broken.found, broken.reused, "fingerprint" in broken.err) == (False, 0, True)


def test_a_stated_fingerprint_is_trusted_until_no_cache_replaces_its_answers(audit, monkeypatch):
    write_model("os.environ['CHECKPOINT'] == 'good'", "v1")
    first, second = audit(), audit()
    assert (first.reused, second.calls, second.figures) == (0, 0, first.figures)
    assert second.reused == second.needed == first.needed > 0
    monkeypatch.setenv("CHECKPOINT", "broken")
    # This run asks about fewer frames than are stored.
    assert audit("--no-cache", "--limit", 2).reused == 0
    after = audit()
    assert (after.found, after.figures) == (False, audit("--no-cache").figures)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGUSR1])
def test_an_interrupted_run_says_how_to_resume(audit, monkeypatch, stop):
    write_model()
    whole = audit()
    monkeypatch.setenv("STOP_AT", str(2 * whole.calls - 1))
    monkeypatch.setenv("STOP_WITH", str(int(stop)))
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(stop, signal.default_int_handler if stop == signal.SIGINT else lambda *_: 1 / 0)
    try:
        stopped = audit()
    finally:
        signal.signal(stop, before)
    assert (stopped.status in (2, 130), "with --resume to continue" in stopped.err) == (True, True)
    resumed = audit("--resume")
    assert (resumed.figures, resumed.needed) == (whole.figures, whole.needed)
    assert 0 < resumed.reused < resumed.needed
    assert resumed.calls < whole.calls


def test_a_run_that_stored_nothing_does_not_offer_to_resume(audit):
    write_model("1 / 0")
    failed = audit()
    assert (failed.status, "ZeroDivisionError" in failed.err, "stored" in failed.err) == (2, True, False)


def test_runs_of_one_model_name_resume_their_own_answers(audit, monkeypatch):
    write_model("os.environ['CHECKPOINT'] == 'good'")
    for options in ([], ["--resume"]):
        for checkpoint in ("broken", "good"):
            monkeypatch.setenv("CHECKPOINT", checkpoint)
            run = audit(*options, out=f"out-{checkpoint}")
            assert (run.found, run.calls == 0) == (checkpoint == "good", bool(options))


def test_a_new_output_resumes_the_last_run_and_no_cache_discards_every_run(audit, monkeypatch):
    write_model("os.environ['CHECKPOINT'] == 'good'")
    assert audit(out="first").found
    assert audit("--resume", out="second").calls == 0
    monkeypatch.setenv("CHECKPOINT", "broken")
    assert not audit("--no-cache", out="third").found
    assert not audit("--resume", out="first").found


def test_only_the_outer_of_two_runs_reports_and_it_asks_for_resume_only_if_needed(capsys):
    write_model(fingerprint="v1")

    def stopped_while_writing():
        with run_context({"progress": True}):
            lidar.detect(lidar.open_dataset("kitti"), "python:model.py:load", progress=True)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stopped_while_writing()
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("repeat the command to continue.")


@pytest.mark.parametrize("sensor", [lidar, camera])
def test_a_worker_refuses_a_model_whose_fingerprint_has_changed(sensor, monkeypatch):
    Path("model.py").write_text(MODEL.replace("{fingerprint!r}", "os.environ['CHECKPOINT']").format(works=1))
    for_workers = pickle.dumps(sensor.load_detector("python:model.py:load"))
    pickle.loads(for_workers)
    monkeypatch.setenv("CHECKPOINT", "broken")
    with pytest.raises(InputError, match="worker loaded"):
        pickle.loads(for_workers)


def test_a_command_is_reused_under_its_fingerprint(audit):
    write_model(fingerprint="v1")
    Path("askance_worker.py").write_text(worker_source())
    model = f"cmd:{sys.executable} askance_worker.py model:load"
    assert (audit(model=model).found, audit(model=model).calls) == (True, 0)


def test_workers_report_their_counts_and_a_dead_one_can_be_resumed(run_cli, monkeypatch):
    write_model()
    arguments = [
        "lidar",
        "detect",
        "kitti",
        "--model",
        "python:model.py:load",
        "--out",
        "out",
        "--workers",
        "2",
    ]
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "12")
        patch.setenv("STOP_WITH", str(int(signal.SIGKILL)))
        died = run_cli(*arguments)
    assert (died.status, "a worker died" in died.err, "--resume" in died.err) == (2, True, True)
    reused, needed = map(int, REUSED.search(run_cli(*arguments, "--resume").err).groups())
    assert (reused in (10, 11), needed) == (True, 12)


def test_a_wrapper_or_subclass_does_not_inherit_a_fingerprint():
    inner = lidar.load_detector(Path(lidar.__file__).parent / "networks/weights/plain.safetensors")
    dataset, score = lidar.open_dataset("kitti", limit=1), [0.9]

    def answer(_, clouds):
        return [([[20, 0, -1, 4, 2, 2, 0]], score, ["Car"])]

    copying = type("Copying", (), {"card": inner.card, "__call__": answer})()
    forwarding = type(
        "Forwarding", (), {"__getattr__": lambda _, name: getattr(inner, name), "__call__": answer}
    )()
    subclass = type("Subclass", (lidar.RepairedDetector,), {"__call__": answer, "__module__": __name__})(
        inner
    )
    for detector in (copying, forwarding, subclass):
        for score[0] in (0.9, 0.7):
            assert lidar.detect(dataset, detector)["000000"].scores.tolist() == score


def test_a_camera_subclass_must_state_its_own_fingerprint():
    class Subclass(camera.Detector):
        name, sha256 = "mine", "same weights"

        def _propose(self, images): ...

    assert Subclass().cache_fingerprint() is None
    Subclass.fingerprint = "v1"
    assert Subclass().cache_fingerprint() is not None


def test_work_with_a_users_attack_needs_its_fingerprint_too():
    write_model(fingerprint="v1")

    def stored(attack, **options):
        cache = (
            camera.load_detector("python:model.py:load")
            .open_cache(RunOptions(**options))
            .with_user_code(attack)
        )
        found = cache.get(cache.entry("question"))
        cache.put(cache.entry("question"), {"answer": np.ones(1)})
        return found is not None

    def own(): ...

    assert [stored(camera.wap), stored(camera.wap)] == [False, True]
    assert [stored(own), stored(own), stored(own, resume=True)] == [False, False, True]
    for own.fingerprint in ("a", "b"):
        assert [stored(own), stored(own)] == [False, True]
