"""What every result can do with itself."""

from .container import Saveable


class Presentable(Saveable):
    """A result or a graph."""

    __slots__ = ()
