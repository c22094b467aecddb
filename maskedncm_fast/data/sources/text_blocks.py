"""A text file as blocks of whole rows, in UTF-8 with one kind of line end."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from ..._core import limits
from ..._core.errors import DataError, WarningLog
from ..._core.files import detect_encoding, is_ascii_text, open_unpacked, warn_of_code_page

# The first block is small, since the layout is worked out from it in Python.
FIRST_BLOCK_BYTES = 2**18
BLOCK_BYTES = 2**23
_REMEDY = (
    "or not a table that we can read. Save it as UTF-8, or give TableFile(path, encoding=...) "
    "(--encoding). A format other than text, Parquet, Arrow, Excel, Stata, SPSS and SAS must be "
    "loaded first, and passed as a DataFrame."
)


def text_blocks(path: Path, encoding: str | None, warnings: WarningLog) -> Iterator[bytes]:
    rest = b""
    for piece in _utf8_pieces(path, encoding, warnings):
        block = rest + piece if rest else piece
        end = _last_row_end(block)
        if len(block) - end > limits.LINE_BYTES:
            raise DataError(f"A line is longer than {limits.LINE_BYTES >> 20} MiB, the limit.")
        rest = block[end:]
        if end:
            yield _unix_lines(block[:end])
    if rest := rest.rstrip(b"\x1a"):
        yield _unix_lines(rest + b"\n")


def _utf8_pieces(path: Path, given: str | None, warnings: WarningLog) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(given)() if given else None
    with open_unpacked(path, DataError) as stream:
        encoding, size = given, FIRST_BLOCK_BYTES
        while piece := stream.read(size):
            # A whole line spares the block a cut, but in UTF-16 it would end inside a character.
            if not piece.endswith(b"\n") and b"\0" not in piece:
                piece += stream.readline(2**16)
            is_last, size = len(piece) < size, BLOCK_BYTES
            # The encoding can stay open until some byte depends on it.
            if decoder is None and is_ascii_text(piece):
                yield piece
                continue
            is_detected_here, encoding = encoding is None, encoding or detect_encoding(piece)
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(piece, final=is_last)
            except UnicodeError:
                raise DataError(f"This is not {encoding} text throughout, {_REMEDY}") from None
            if "\0" in text:
                raise DataError(f"This holds a NUL byte, so it is damaged text, {_REMEDY}")
            if is_detected_here:
                warn_of_code_page(path, encoding, text, warnings.add)
            yield text.removeprefix("\ufeff").encode(errors="replace")


def _last_row_end(block: bytes) -> int:
    """The place after the last line end that is not inside quotes."""
    mark = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(mark) + 1
    if b'"' not in block:
        return last
    quotes = block.count(b'"', 0, end)
    for _ in range(1000):
        if quotes % 2 == 0:
            return end or last
        start = block.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', start, end), start
    return last  # the odd quote is a stray one, as in 5'11"


def _unix_lines(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
