"""The self-test's archive: a zip of its log, the probed profile and the benchmark's rows."""

import contextlib
import getpass
import json
import os
import re
import socket
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from muhlab import __version__, files, hardware
from muhlab.checks import brief, shallow, shortened
from muhlab.lab.firstrun.probe import Findings
from muhlab.lab.measuring import results

FORMAT = 1
MEMBERS = ("selftest.json", "profile.toml", "measurements.csv")
MOST_BYTES = 16 << 20  # of one member


class Archive(NamedTuple):
    name: str
    log: list[dict[str, str]]
    profile: hardware.Profile
    rows: list[results.Row]


def anonymous(text: str) -> str:
    """Compilers' messages hold paths, and paths hold names. Only the last part of each path is kept."""
    host = socket.gethostname()
    names = {host, host.partition(".")[0], Path.home().name, os.environ.get("USER", "")}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    text = re.sub(r"/[^\s'\"`]*/", ".../", text)
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "...", text)
    return text


def check_target(path: Path) -> None:
    if path.suffix.lower() != ".zip":
        raise ValueError(f"the archive's name must end in .zip, not {path.name!r}")
    if path.exists():
        raise ValueError(f"{path} exists; move it away, or name another file with --out")


def write(path: Path, findings: Findings, rows: list[results.Row]) -> None:
    log = [entry | {"error": anonymous(entry["error"])} for entry in findings.log]
    summary = {"format": FORMAT, "muhlab": __version__, "device": findings.description, "driver": findings.driver}
    contents = (json.dumps(summary | {"log": log}, indent=1), hardware.as_toml(findings.profile), results.as_csv(rows))
    with files.replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as zipped:
        for member, text in zip(MEMBERS, contents, strict=True):
            zipped.writestr(member, text)


def read(name: str | os.PathLike[str]) -> Archive:
    path = files.user_path(name)
    try:
        with zipfile.ZipFile(path) as zipped:
            # By base name, so that an archive that was unpacked and zipped again in a folder still opens.
            entries = {Path(entry.filename).name: entry for entry in zipped.infolist()}
            if any(entries[member].file_size > MOST_BYTES for member in MEMBERS):
                raise ValueError(f"a member is larger than the limit of {MOST_BYTES} B")
            summary, profile, rows = (zipped.read(entries[member]) for member in MEMBERS)
        stated = shallow(MEMBERS[0], lambda: json.loads(summary))
        version, log = stated["format"], stated["log"]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else shortened(str(error)) or "it is cut short"
        raise ValueError(f"{path} is not a whole archive of `muhlab selftest` ({cause}); copy it again") from None
    if version != FORMAT:
        raise ValueError(f"{path} has format {brief(version)}, and this muhlab reads {FORMAT}; upgrade muhlab")
    return Archive(path.name, log, hardware.parse(profile, path / MEMBERS[1]), results.parse(rows, path / MEMBERS[2]))
