"""A text file as blocks of whole rows, in UTF-8 with one kind of line end."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from ..._core import limits
from ..._core.errors import DataError
from ..._core.files import guess_encoding, open_unpacked

# The first block is small, since the layout is worked out from it in Python.
FIRST_BLOCK_BYTES = 2**18
BLOCK_BYTES = 2**23


def text_blocks(path: Path, encoding: str | None) -> Iterator[bytes]:
    rest = b""
    for piece in _utf8_pieces(path, encoding):
        block = rest + piece if rest else piece
        end = _last_row_end(block)
        if len(block) - end > limits.LINE_BYTES:
            raise DataError(f"A line is longer than {limits.LINE_BYTES >> 20} MiB, the limit.")
        rest = block[end:]
        if end:
            yield _unix_lines(block[:end])
    if rest := rest.rstrip(b"\x1a"):
        yield _unix_lines(rest + b"\n")


def _utf8_pieces(path: Path, given: str | None) -> Iterator[bytes]:
    with open_unpacked(path, DataError) as stream:
        encoding, decoder, size = given, None, FIRST_BLOCK_BYTES
        while piece := stream.read(size):
            if size == FIRST_BLOCK_BYTES and encoding is None and b"\0" in piece:
                encoding = guess_encoding(piece, whole=False)
            is_wide = encoding is not None and not encoding.startswith(("utf-8", "cp125", "latin"))
            if not is_wide and not piece.endswith(b"\n"):
                piece += stream.readline(2**16)  # so that the block seldom has to be cut
            is_first, size = size == FIRST_BLOCK_BYTES, BLOCK_BYTES
            if decoder is None and not is_wide and piece.isascii():
                yield piece  # the encoding can stay open until some byte depends on it
                continue
            encoding = encoding or guess_encoding(piece, whole=piece.endswith(b"\n"))
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(piece, final=len(piece) < FIRST_BLOCK_BYTES)
            except UnicodeError:
                raise DataError(
                    f"The file is not {encoding} text throughout. Save it as UTF-8, or give "
                    "TableFile(path, encoding=...) (--encoding)."
                ) from None
            yield (text.lstrip("\ufeff") if is_first else text).encode(errors="replace")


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
