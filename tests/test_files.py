"""Paths from the environment, locks, and how files are replaced."""

import errno
import multiprocessing
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from muhlab import files
from muhlab.lab.measuring import results

APPENDER = """
import sys, pathlib
from muhlab.lab.measuring import results
row = results.read(min(results.RECORDED.glob("*.csv")))[0]
print(flush=True), sys.stdin.read()
for run in range(40):
    results.append(pathlib.Path(sys.argv[1]), [row | {"run": run}])
"""


def test_a_tilde_in_a_setting_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MUHLAB_CACHE", "~/cc")
    assert files.cache_folder() == tmp_path / "cc"
    monkeypatch.setenv("MUHLAB_CACHE", "")
    assert files.path_setting("MUHLAB_CACHE") is None


def test_processes_with_their_own_caches_and_names_for_a_file_lose_no_rows(tmp_path):
    (tmp_path / "link.csv").symlink_to(path := tmp_path / "shared" / "rows.csv")
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", APPENDER, name],
            env=files.child_environment() | {"MUHLAB_CACHE": str(tmp_path / name.stem)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name in (path, tmp_path / "link.csv")
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert sorted(row["run"] for row in results.read(path)) == sorted([*range(40)] * 2)
    assert os.listdir(path.parent) == ["rows.csv"]


@pytest.mark.parametrize("kind", [Path, str])
def test_a_lock_holds_whatever_the_cache_and_is_free_afterwards(tmp_path, monkeypatch, kind):
    subject = kind(tmp_path / "store")
    with files.lock_for(subject).acquire(timeout=0), files.lock_for(kind(tmp_path / "other")):
        for name in ("MUHLAB_CACHE", "TMPDIR", "HOME"):
            monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
        with pytest.raises(files.Timeout):
            files.lock_for(subject).acquire(timeout=0)
        assert all(stat.S_IMODE(file.stat().st_mode) == 0o666 for file in tmp_path.iterdir())
    with files.lock_for(subject).acquire(timeout=0):
        pass
    assert not os.listdir(tmp_path)


def count_as(user, counter):
    os.setgroups([5678])
    os.setgid(user)
    os.setuid(user)
    os.umask(0o077)
    for _ in range(200):
        with files.lock_for(counter).acquire(timeout=60, poll_interval=0.001), counter.open("r+") as file:
            count = int(file.read())
            file.seek(0)
            file.write(str(count + 1))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may become other users")
@pytest.mark.parametrize("mode", [0o1777, 0o2770], ids=["sticky", "group"])
def test_two_users_take_turns(mode):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # only its owner may enter tmp_path
        os.chown(folder, 0, 5678)
        os.chmod(folder, mode)
        (counter := Path(folder, "counter")).write_text("0")
        counter.chmod(0o666)
        users = [multiprocessing.get_context("fork").Process(target=count_as, args=(n, counter)) for n in (1234, 1235)]
        for user in users:
            user.start()
        for user in users:
            user.join()
        assert [user.exitcode for user in users] == [0, 0] and counter.read_text() == "400"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (real := tmp_path / "real").write_text("old")
    real.chmod(mode)
    os.utime(real, (1, 1))
    (link := tmp_path / "link").symlink_to("real")
    with files.replacing(link) as draft:
        draft.write_text("new")
        assert not stat.S_IMODE(draft.stat().st_mode) & ~mode
    assert link.is_symlink() and real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == mode and real.stat().st_mtime > 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_root_leaves_a_file_to_its_owner(tmp_path):
    (path := tmp_path / "theirs").touch()
    os.chown(path, 1234, 5678)
    files.write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a plain file"):
        files.write_text(pipe, "text")
    assert pipe.is_fifo()


def test_a_full_disk_names_the_target_and_keeps_it(tmp_path):
    (path := tmp_path / "rows.csv").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"choose a folder .* has room.*rows\.csv") as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            files.write_text(path, "x" * 200)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["rows.csv"]


def test_a_cache_that_cannot_be_written_names_its_setting(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("MUHLAB_CACHE", str(tmp_path / "home" / "cache"))
    target = files.cache_folder() / "kernels" / "one.so"
    for attempt in (lambda: files.write_text(target, ""), files.lock_for(target).acquire):
        with pytest.raises(OSError, match=r"set MUHLAB_CACHE to a folder.*one\.so"):
            attempt()


def test_a_missing_source_is_not_blamed_on_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), files.replacing(tmp_path / "out" / "copy") as draft:
        shutil.copyfile(tmp_path / "absent", draft)


def test_a_child_in_another_folder_finds_the_same_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MUHLAB_CACHE", "MUHLAB_TUNINGS", "PYTHONPATH"):
        monkeypatch.setenv(name, "here")
    environment = files.child_environment()
    assert environment["MUHLAB_CACHE"] == environment["MUHLAB_TUNINGS"] == str(tmp_path / "here")
    assert environment["PYTHONPATH"].split(os.pathsep) == [str(files.PACKAGE.parent), str(tmp_path / "here")]
