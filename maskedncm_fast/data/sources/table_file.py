"""How to read a table's file, and the record of what reading it brought to light."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ... import _native
from ..._core.backend import ChosenBackend
from ..._core.errors import InputError, WarningLog, check_choice, check_whole
from ..._core.files import PathLike, check_encoding
from .cells import no_codes

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class TableFile:
    """A path with reading options. Give it as `data` to any job. None means "work it out".

    Attributes:
        separator: The character between cells. A space means any run of spaces and tabs.
        decimal: "." or ",". The other one, or a space, may separate thousands.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of an Excel sheet.
        header: The row that holds the names, counted from 1, or 0 when there is none.
        keep: Words such as "NA" that are states here, and not missing values.
    """

    path: PathLike
    _: KW_ONLY
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    keep: Collection[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.path, str) and not hasattr(self.path, "__fspath__"):
            raise InputError(f"`path` must name a file, not be a {type(self.path).__name__}.")
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(f"`separator` must be one character, not {self.separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.encoding is not None:
            object.__setattr__(self, "encoding", check_encoding(self.encoding))
        if self.header is not None:
            check_whole("header", self.header)
        is_list = isinstance(self.keep, Iterable) and not isinstance(self.keep, str)
        object.__setattr__(self, "keep", tuple(map(str, self.keep if is_list else [self.keep])))


@dataclass
class ReadLog:
    """One reading of a table, and what came to light in it."""

    warnings: WarningLog = field(default_factory=WarningLog)
    notes: list[str] = field(default_factory=list)
    origin: str = ""  # the start of an error, which names the file if there is one
    header: list[str] = field(default_factory=list)  # every column, read or not
    text_columns: set[str] = field(default_factory=set)  # those whose cells were parsed from text
    backend: ChosenBackend = field(
        default_factory=lambda: "reference" if _native.obstacle() else "native"
    )
    na_codes: Callable[[str], frozenset[Any]] = no_codes

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def absorb(self, other: "ReadLog") -> None:
        self.origin = self.origin or other.origin
        self.header = self.header or other.header
        self.text_columns |= other.text_columns
        self.notes += [note for note in other.notes if note not in self.notes]
        for warning in other.warnings:
            self.warnings.add(warning)


@dataclass(frozen=True)
class ReadRequest:
    """What the reader of a format is asked for."""

    file: TableFile
    wanted: Collection[str] | None  # None for all the columns
    names: Any  # for a table that has none
    log: ReadLog
    is_held_whole: bool = False
    is_for_header: bool = False  # no rows will be read, so a small sample of them is enough
    row_groups: range | None = None
