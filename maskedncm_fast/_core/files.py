"""Opening users' files, whatever their compression and encoding, and writing ours atomically."""

import codecs
import contextlib
import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from . import limits
from .errors import InputError, suggestion, warn

PathLike = str | os.PathLike[str]

# Left to choose among all the code pages, chardet garbles most short Western texts.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "latin-1",
)
_FOREIGN_WORD = re.compile(r"\w{0,20}[^\0-\x7f]\w{0,20}")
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


@contextlib.contextmanager
def open_unpacked(path: Path, error: type[InputError]) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if need be. A failure to read them becomes `error`."""
    from xopen import xopen

    try:
        # Opened by its descriptor, the file has no suffix, so xopen goes by its content.
        with (
            open(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as raw,
            xopen(raw, "rb", threads=0) as stream,
        ):
            yield stream
    except (InputError, MemoryError, Warning):
        raise
    except Exception as failure:  # each compression library has errors of its own
        reason = getattr(failure, "strerror", None) or f"it is damaged ({failure})"
        raise error(f"Cannot read {path}: {reason}.") from None


def check_encoding(encoding: Any) -> str:
    try:
        b"a".decode(encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"`encoding` cannot be {encoding!r}. Try 'utf-8' or 'cp1252'.") from None
    return codecs.lookup(encoding).name


def is_ascii_text(content: bytes) -> bool:
    """Such bytes read the same in UTF-8 and in any code page. UTF-16 has NULs among them."""
    return content.isascii() and b"\0" not in content


def detect_encoding(content: bytes) -> str:
    import chardet

    content = content.replace(b"\x1a", b"\n")  # DOS's last byte makes a short text look binary
    found = chardet.detect(
        content, max_bytes=len(content), include_encodings=_ENCODINGS, prefer_superset=True
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


def warn_of_code_page(
    source: Any, encoding: str, text: str, add: Callable[[str], None] = warn
) -> None:
    """For a detected encoding. Nothing in a file tells one code page from another."""
    if not encoding.startswith("utf") and (word := _FOREIGN_WORD.search(text)):
        add(
            f"{source} is not Unicode, so it was read as Western European text ({encoding}), which "
            f"gives {word[0]!r}. If that is wrong, save it as UTF-8, or name its `encoding`, such "
            "as 'cp1250' or 'cp1251'."
        )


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
    if encoding is None and is_ascii_text(content):
        return content.decode()
    chosen = detect_encoding(content) if encoding is None else check_encoding(encoding)
    if (
        encoding is None
        and not chosen.startswith("utf")
        and (named := _XML_ENCODING.match(content))
    ):
        chosen = encoding = check_encoding(named[1].decode())
    try:
        text = content.decode(chosen)
    except UnicodeError:
        raise error(
            f"{source} is not {chosen} text. Save it as UTF-8 or, in Python, pass its `encoding`."
        ) from None
    if encoding is None:
        warn_of_code_page(source, chosen, text)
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
