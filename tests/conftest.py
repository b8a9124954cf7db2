import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("ASKANCE_TEST_DATA") or Path(__file__).parents[2] / "shared/data").resolve()


def unavailable(reason):
    """Skip a test that lacks its data or tool, except in CI, where that is a failure."""
    (pytest.fail if os.environ.get("ASKANCE_TESTS_MUST_RUN") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        unavailable(f"no real data at {REAL_DATA}; set ASKANCE_TEST_DATA")
    return REAL_DATA


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Keep fixtures that outlive a test away from the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASKANCE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ASKANCE_CACHE", str(folder))
    return folder


@pytest.fixture
def run_cli(capfd, monkeypatch):
    """Run `askance ARGUMENTS` in this process; gives its `status`, `out` and `err`."""
    from askance.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["askance", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        unavailable("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Open an HTML file offline. The test fails if the page logs an error or asks for anything."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
    faults = []

    def open_file(path):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url != address and faults.append(request.url))
        page.goto(address)
        for chart in page.locator(".chart").all():
            chart.locator("svg").first.wait_for(state="attached")
        return page

    yield open_file
    context.close()
    assert faults == []
