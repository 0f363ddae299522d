"""Where muhlab's own files live, and how it writes new ones."""

import errno
import fcntl
import hashlib
import math
import os
import shutil
import site
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from muhlab.checks import brief

PACKAGE = Path(__file__).parent
# A wheel carries README.md, docs/, data/ and notebooks/ inside the package; a checkout has them beside it.
ROOT = PACKAGE if (PACKAGE / "data").is_dir() else PACKAGE.parent
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"
MEASUREMENTS = Path("measurements.csv")  # where new rows go, unless the user names a file
PATH_SETTINGS = ("MUHLAB_CACHE", "MUHLAB_TUNINGS", "COREX_HOME", "CUDA_HOME")


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user wrote it. The shell leaves ~ alone in quotes and after --option=."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a path must be text or a Path, not {brief(path)}")
    return Path(os.path.expanduser(path))  # Path's own method raises on a name such as ~draft.csv


def path_setting(name: str) -> Path | None:
    """The path in an environment variable, if it is set."""
    text = os.environ.get(name)
    return user_path(text).absolute() if text else None


def cache_folder() -> Path:
    """The folder that holds compiled kernels."""
    return path_setting("MUHLAB_CACHE") or platformdirs.user_cache_path("muhlab").absolute()


class Timeout(TimeoutError):
    """Someone else holds the lock."""


class Lock:
    """A lock among the processes of all users, whose file is there only while it is held.

    filelock leaves its file behind, and in /tmp it refuses one that another user left.
    """

    def __init__(self, file: Path, subject: Path) -> None:
        self._file, self._subject = file, subject
        self._held: int | None = None

    def acquire(self, timeout: float = math.inf, poll_interval: float = 0.01) -> "Lock":
        deadline = time.monotonic() + timeout
        while self._held is None:
            with writing(self._subject), suppress(BlockingIOError):
                self._try()
            if self._held is None:
                if time.monotonic() >= deadline:
                    raise Timeout(str(self._subject))
                time.sleep(poll_interval)
        return self

    def _try(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # In /tmp, Linux refuses O_CREAT on another user's file, so creating is a step of its own.
        with suppress(FileExistsError), self._file.open("x") as created, suppress(PermissionError):
            os.fchmod(created.fileno(), 0o666)  # some file systems have no modes
        try:
            with open(os.open(self._file, os.O_RDWR | os.O_NOFOLLOW), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file, and a lock on a removed file excludes nobody.
                if os.path.samestat(os.fstat(file.fileno()), self._file.stat()):
                    self._held = os.dup(file.fileno())
        except FileNotFoundError:
            pass
        except PermissionError:
            # Another user has made the file, and is about to set its mode.
            with suppress(FileNotFoundError):
                if time.time() - self._file.stat().st_mtime > 10:
                    raise

    def release(self) -> None:
        if self._held is not None:
            with suppress(OSError):  # in /tmp, only its owner may remove it
                self._file.unlink()
            fcntl.flock(self._held, fcntl.LOCK_UN)  # closing would leave it to a forked child
            os.close(self._held)
            self._held = None

    def __enter__(self) -> "Lock":
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


def lock_for(subject: Path | str) -> Lock:
    """The lock of a file, which lies beside it, or of a name that holds for the whole machine."""
    if isinstance(subject, str):
        # TMPDIR and the cache differ between users.
        file = Path("/tmp", _lock_name(subject))
        return Lock(file, file)
    real = Path(os.path.realpath(subject))
    return Lock(real.with_name(_lock_name(real.name)), subject)


def _lock_name(name: str) -> str:
    return f".muhlab-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.lock"


def child_environment() -> dict[str, str]:
    """What a Python process needs to import this muhlab and find its files, though it may start in another folder."""
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    # A checkout need not be installed. Naming site-packages would put it ahead of the standard library.
    if (home := str(PACKAGE.parent)) not in [*site.getsitepackages(), site.getusersitepackages()]:
        paths.insert(0, home)
    settings = {name: str(path) for name in PATH_SETTINGS if (path := path_setting(name))}
    return dict(os.environ) | settings | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(paths))}


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Make the system's errors name `target` and the fix. A full disk names no file by itself."""
    try:
        yield
    except OSError as error:
        # An error about some other file, such as the source of a copy, is not ours to explain.
        folder = Path(os.path.realpath(target)).parent
        named = Path(os.path.realpath(error.filename)) if isinstance(error.filename, str | Path) else folder
        if not error.errno or not (named.parent == folder or folder.is_relative_to(named) or error.filename2):
            raise
        cause = "a file is in the place of its folder" if error.errno == errno.EEXIST else os.strerror(error.errno)
        fix = "set MUHLAB_CACHE to" if target.absolute().is_relative_to(cache_folder()) else "choose"
        message = f"cannot be written ({cause}); {fix} a folder that you may write and that has room"
        raise OSError(error.errno, message, str(target)) from None


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `target` only if the block ends without an error.

    A file that is there keeps its permissions, and a symbolic link stays one.
    """
    real = Path(os.path.realpath(target))
    draft = real.parent / f".{uuid.uuid4().hex}{target.suffix}"
    if os.path.lexists(real) and not os.path.isfile(real):
        raise OSError(errno.EINVAL, "is not a plain file; name another", str(target))
    with writing(target):
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            if real.exists():
                draft.touch(0o600)  # the contents may be private
            yield draft
            with suppress(FileNotFoundError):
                _copy_permissions(real, draft)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    # Any member may keep the group, only root may keep the owner, and some file systems have neither.
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    with suppress(PermissionError):
        shutil.copystat(old, new)  # the mode and access lists, but also the times
        os.utime(new)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")
