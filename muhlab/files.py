"""Where muhlab's own files live, and how it writes new ones."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

PACKAGE = Path(__file__).parent
# A wheel carries data/ and notebooks/ inside the package; a checkout has them beside it.
ROOT = PACKAGE if (PACKAGE / "data").is_dir() else PACKAGE.parent
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"


def path_setting(name: str) -> Path | None:
    """The path in an environment variable, if it is set. A quoted ~ reaches us unexpanded."""
    text = os.environ.get(name)
    return Path(os.path.expanduser(text)).absolute() if text else None


def cache_folder() -> Path:
    """The folder that holds compiled kernels."""
    return path_setting("MUHLAB_CACHE") or platformdirs.user_cache_path("muhlab").absolute()


def lock_for(subject: Path | str) -> FileLock:
    """A lock among this user's processes. It lives in the cache, so that it leaves nothing beside their files."""
    name = os.fsencode(subject.resolve() if isinstance(subject, Path) else subject)
    (locks := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(locks / hashlib.sha256(name).hexdigest()[:32])


def child_environment() -> dict[str, str]:
    """For a Python process that must import this muhlab, which as a checkout need not be installed."""
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    return dict(os.environ) | ({} if ROOT == PACKAGE else {"PYTHONPATH": paths})


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `target` only if the block ends without an error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")
