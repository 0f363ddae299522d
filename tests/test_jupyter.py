import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from muhlab import files
from muhlab.lab.reporting.jupyter import working_folder


@pytest.fixture
def notebooks(tmp_path, monkeypatch):
    folder = tmp_path / "shipped"
    (folder / ".ipynb_checkpoints").mkdir(parents=True)
    for name in ("00_tour.ipynb", "01_merge.ipynb", ".ipynb_checkpoints/00_tour.ipynb"):
        (folder / name).write_text("shipped")
        (folder / name).chmod(0o444)
    monkeypatch.setattr(files, "NOTEBOOKS", folder)
    monkeypatch.chdir(tmp_path)
    return folder


def test_a_checkout_opens_its_own_notebooks(notebooks, monkeypatch):
    monkeypatch.setattr(files, "ROOT", files.PACKAGE.parent)
    assert working_folder(None) == notebooks
    assert sorted(os.listdir(working_folder(Path("mine")))) == ["00_tour.ipynb", "01_merge.ipynb"]


def test_an_installed_package_opens_a_copy_and_keeps_edits(notebooks, monkeypatch, capsys):
    monkeypatch.setattr(files, "ROOT", files.PACKAGE)
    copy = working_folder(None)
    assert copy == Path("muhlab-notebooks").absolute()
    assert (copy / "00_tour.ipynb").stat().st_mode & stat.S_IWUSR

    (copy / "00_tour.ipynb").write_text("edited")
    (copy / "01_merge.ipynb").unlink()
    working_folder(None)
    assert (copy / "00_tour.ipynb").read_text() == "edited"
    assert (copy / "01_merge.ipynb").read_text() == "shipped"
    assert "Keeping your 00_tour.ipynb" in capsys.readouterr().out


def test_lab_serves_the_folder_on_loopback_with_this_interpreter(tmp_path):
    (tmp_path / "kernels/python3").mkdir(parents=True)
    (tmp_path / "kernels/python3/kernel.json").write_text('{"argv": ["false"], "display_name": "Other"}')
    places = ("JUPYTER_PATH", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    environment = os.environ | dict.fromkeys(places, str(tmp_path))
    command = [sys.executable, "-m", "muhlab", "lab", "--no-browser", "--dir", tmp_path / "my notebooks"]
    if os.geteuid() == 0:
        command.append("--allow-root")
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as process:
        try:
            # The server writes this page once its description, the .json file, is complete.
            while not list(tmp_path.glob("jpserver-*-open.html")):
                assert process.poll() is None
                time.sleep(0.1)
            server = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())
            headers = {"Authorization": f"token {server['token']}"}
            request = Request(f"{server['url']}api/kernelspecs", headers=headers)
            kernels = None
            while kernels is None:  # it writes both files before it listens
                assert process.poll() is None
                try:
                    with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
                        kernels = json.load(reply)["kernelspecs"]
                except URLError as error:
                    if not isinstance(error.reason, ConnectionRefusedError):
                        raise
                    time.sleep(0.1)
        finally:
            process.terminate()
    assert server["hostname"] == "localhost"
    assert server["root_dir"] == str(tmp_path / "my notebooks")
    assert [kernel["spec"]["argv"][0] for kernel in kernels.values()] == [sys.executable]
