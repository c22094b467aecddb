"""The saved file: a zip archive of one JSON manifest and NumPy arrays. Nothing in it is run."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from .errors import InputError
from .files import PathLike, atomic_write, existing_path
from .stored_values import Reader, UnknownContent, Writer

FORMAT = "maskedncm_fast"
VERSION = 1
_MANIFEST = "manifest.json"


class SavedFileError(InputError):
    """A saved file is damaged, or is from a newer release."""


class ForeignFileError(SavedFileError):
    """A file was not written by `save` at all."""


class Saveable:
    """Gives `save` to a class that `schema.TYPES` lists."""

    __slots__ = ()

    def save(self, path: PathLike) -> None:
        """Write a file that `maskedncm_fast.load` opens, in this release and every later one."""
        save(self, path)


def save(value: Any, path: PathLike) -> None:
    """Write a result, a model or a graph, or a list or dict of them, for `load` to open."""
    writer = Writer()
    root = writer.value(value)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "root": root,
        "objects": writer.objects,
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes equal values give equal files.
        text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, array in enumerate(writer.arrays):
            member = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def load(path: PathLike) -> Any:
    """Whatever `.save(path)` wrote. Models come back on the CPU."""
    if not isinstance(path, str) and not hasattr(path, "__fspath__"):
        raise InputError(f"`path` must name a file, not be a {type(path).__name__}.")
    found = existing_path(path, SavedFileError)
    if not is_zip(found):
        raise ForeignFileError(
            f"{path} is not a file that .save() wrote. read_graph and read_table open other files."
        )
    try:
        with zipfile.ZipFile(found) as archive:
            return _read(archive, found)
    except (SavedFileError, ImportError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SavedFileError(
            f"{path} is damaged or cut short ({error}). Use another copy."
        ) from None
    except Exception as error:  # content that is not as we wrote it can fail in any constructor
        raise SavedFileError(f"{path} is damaged: {error!r:.300}. Use another copy.") from error


def is_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _read(archive: zipfile.ZipFile, path: Path) -> Any:
    # We do not compress, so members far larger than the file are a fault, not a reason to wait.
    if sum(member.file_size for member in archive.infolist()) > 100 * path.stat().st_size + 2**24:
        raise zipfile.BadZipFile("its members are implausibly large")
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ForeignFileError(f"{path} is a zip archive, but not one that .save() wrote.")

    def array(number: int) -> np.ndarray:
        # Reading a member whole is what checks its CRC.
        content = io.BytesIO(archive.read(f"arrays/{int(number)}.npy"))
        return np.lib.format.read_array(content, allow_pickle=False)

    try:
        if manifest["version"] > VERSION:
            raise UnknownContent(f"is in version {manifest['version']} of the format")
        return Reader(manifest["objects"], array).value(manifest["root"])
    except UnknownContent as unknown:
        raise SavedFileError(
            f"{path} {unknown}, which this release ({__version__}) cannot read. It was written by "
            f"{manifest.get('written_by')}: upgrade maskedncm_fast to that or a newer release."
        ) from None
