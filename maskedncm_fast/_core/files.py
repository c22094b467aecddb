"""Opening users' files, whatever their compression and encoding, and writing ours atomically."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import os
import re
import unicodedata
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from . import limits
from .errors import InputError, suggestion, warn

PathLike = str | os.PathLike[str]

# UTF-32 goes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Many tools declare UTF-8 or Latin-1 whatever they write, so only other declarations are believed.
_XML_ENCODING = re.compile(rb"""(?i)<\?xml[^>]*encoding=["'](?!utf|iso-8859-1["'])([\w-]+)""")
_FENCE = re.compile(r"^[ \t]*(```|~~~).*$", re.MULTILINE)


def existing_path(path: PathLike, error: type[InputError]) -> Path:
    found = Path(os.path.expanduser(path))
    if os.path.exists(found):
        return found
    if "://" in str(path):
        raise error(f"{str(path)!r} is an address, and only local files are read. Download it.")
    neighbours = os.listdir(found.parent) if os.path.isdir(found.parent) else []
    hint = suggestion(found.name, neighbours) if 0 < len(neighbours) < 1000 else ""
    hint = hint if hint.startswith("Did") else "Check the path."
    raise error(f"There is no file {str(path)[:200]!r}. {hint}")


def decompressor(start: bytes) -> Any:
    """The module that unpacks a file with these first bytes, or None."""
    if start.startswith(b"\x1f\x8b"):
        return gzip
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2
    return lzma if start.startswith(b"\xfd7zXZ\0") else None


@contextlib.contextmanager
def open_unpacked(path: Path, error: type[InputError]) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if need be. A failure to read them becomes `error`."""
    try:
        with open(path, "rb") as raw:
            module = decompressor(raw.peek(10))
            with module.open(raw) if module else raw as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as failure:
        reason = getattr(failure, "strerror", None) or f"it is damaged ({failure})"
        raise error(f"Cannot read {path}: {reason}.") from None


def check_encoding(encoding: Any) -> str:
    try:
        b"a".decode(encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"`encoding` cannot be {encoding!r}. Try 'utf-8' or 'cp1252'.") from None
    return codecs.lookup(encoding).name


def guess_encoding(start: bytes, whole: bool) -> str:
    """The encoding of text that opens with `start`, or is all of it when `whole`."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    probe = start[:1024]
    even, odd = probe[::2].count(0), probe[1::2].count(0)
    if max(even, odd) > len(probe) / 4 and min(even, odd) <= len(probe) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    for encoding in ("utf-8", "cp1252"):
        with contextlib.suppress(UnicodeError):
            codecs.getincrementaldecoder(encoding)().decode(start, whole)
            return encoding
    return "latin-1"


def read_text(
    source: PathLike | IO[Any], error: type[InputError], encoding: str | None = None
) -> str:
    """All of a file of graph text, knowledge or queries, given by its name or open."""
    if isinstance(source, str | os.PathLike):
        with open_unpacked(existing_path(source, error), error) as stream:
            content = stream.read(limits.TEXT_FILE_BYTES + 1)
    elif hasattr(source, "read"):
        content = source.read(limits.TEXT_FILE_BYTES + 1)
    else:
        raise error(
            f"`path` must name a file, not be a {type(source).__name__}. as_graph takes objects."
        )
    if len(content) > limits.TEXT_FILE_BYTES:
        raise error(f"{source} holds over {limits.TEXT_FILE_BYTES >> 20} MiB, the limit.")
    if isinstance(content, str):
        return content
    chosen = guess_encoding(content, whole=True) if encoding is None else check_encoding(encoding)
    is_guess = encoding is None and not chosen.startswith("utf")
    if is_guess and (declared := _XML_ENCODING.match(content)):
        chosen, is_guess = check_encoding(declared[1].decode()), False
    try:
        text = content.decode(chosen)
    except UnicodeError:
        raise error(
            f"{source} is not {chosen} text. Save it as UTF-8 or, in Python, pass its `encoding`."
        ) from None
    if is_guess and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
        warn(
            f"{source} is not Unicode, so it was read as {chosen}, which gives {word[0]!r}. If "
            "that is garbled, save the file as UTF-8 or, in Python, pass its `encoding`."
        )
    return text


def tidy(text: str, *, keep_spaces: bool = False) -> str:
    """One kind of line end, and none of what comes along when text is copied from a page."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    text = text if keep_spaces else text.replace("\xa0", " ").replace("\u200b", "")
    return _FENCE.sub("", unicodedata.normalize("NFC", text))


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`path` must be a file's name, not a {type(path).__name__}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
