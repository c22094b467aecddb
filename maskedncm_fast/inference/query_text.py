"""Reads a query from text such as `P(y=1 | do(x=0))`."""

import re
from typing import Any

from .._core.errors import QueryError
from .query import BARE_WORD, Condition, Query, Term, World, bare_value

MOST_CHARACTERS = 100_000
_MOST_NESTED_WORLDS = 16
_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
    rf"|(?P<sign><=|>=|!=|==|[,|(){{}}\[\]=<>])|(?P<word>{BARE_WORD.pattern})|(?P<stray>\S))",
    re.DOTALL,
)
# What word processors and papers put in place of the plain signs.
_TYPOGRAPHY = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u2212": "-", "\u2223": "|"}
    | {"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2208": " in "}
)
# Inside a term, a dash or a slash is part of a label, as in a range of ages.
_OPERATOR = re.compile(r"\s*(?:[-\u2013\u2014]|(?P<over>[/\u00f7\u2044\u2215]))")
_RELATIONS = {"=": "in", "==": "in", "!=": "not in", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


def as_query(query: Any) -> Query:
    if isinstance(query, Query):
        return query
    if not isinstance(query, str):
        raise QueryError(
            f"`query` cannot be a {type(query).__name__}. Give text such as "
            "'P(y=1 | do(x=0))', or a Query."
        )
    if len(query) > MOST_CHARACTERS:
        raise QueryError(f"The query has over {MOST_CHARACTERS:,} characters. Shorten it.")
    # Text in plain quotes is kept as it is.
    quoted = r"""(?<!\\)("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
    pieces = re.split(quoted, query, flags=re.DOTALL)
    pieces[::2] = [piece.translate(_TYPOGRAPHY) for piece in pieces[::2]]
    return _Parser("".join(pieces).strip()).query()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0

    def query(self) -> Query:
        terms, is_ratio = [self.term()], False
        while operator := _OPERATOR.match(self.text, self.position):
            self.position, is_ratio = operator.end(), bool(operator["over"])
            terms.append(self.term())
        if self.text[self.position :].lstrip()[:1] not in ("", "#"):
            raise self.expected("the end, or '-' or '/' and a second term")
        return Query.of_terms(*terms, is_ratio=is_ratio)

    def term(self) -> Term:
        is_expectation = self.take("E") is not None
        if not is_expectation and not self.take("P", "Pr", "p"):
            raise self.expected("P( or E[")
        closing = {"(": ")", "[": "]"}[self.need("(", "[")]
        outcome = self.name() if is_expectation else self.conditions()
        world = self.world(outcome) if isinstance(outcome, str) else World()
        do: list[tuple[str, Any]] = []
        given: list[Condition] = []
        more = self.take("|")
        while more:
            start = self.position
            if self.take("do", "Do", "DO") and self.take("("):
                do += self.settings()
            else:
                self.position = start
                given.append(self.condition())
            more = self.take(",")
        self.need(closing)
        return Term(outcome, tuple(do), tuple(given), world)

    def settings(self) -> list[tuple[str, Any]]:
        settings = []
        while True:
            name = self.name()
            self.need("=", "==")
            settings.append((name, self.state()))
            if self.need(",", ")") == ")":
                return settings

    def world(self, name: str, depth: int = 0) -> World:
        """The brackets after a variable's name, if it has any."""
        if not self.take("["):
            return World()
        if depth == _MOST_NESTED_WORLDS:
            raise QueryError(f"The query nests over {depth} counterfactuals. Simplify it.")
        settings = []
        while True:
            target = self.name()
            if not self.take("=", "=="):
                raise self.expected(
                    f"a setting in the brackets, as in the counterfactual {name}[x=1]"
                )
            start = self.position
            source = self.label("a state")[0]
            inner = self.world(source, depth + 1)
            if inner and source != target:
                raise QueryError(
                    f"In the brackets of {name!r}, {target!r} is set to {inner.of(source)}. It can "
                    f"take only its own value from another world, as in {inner.of(target)}."
                )
            if not inner:
                self.position = start
            settings.append((target, inner or self.state()))
            if self.need(",", "]") == "]":
                world = World(tuple(settings))
                world.check(name)
                return world

    def conditions(self) -> tuple[Condition, ...]:
        conditions = [self.condition()]
        while self.take(","):
            conditions.append(self.condition())
        return tuple(conditions)

    def condition(self) -> Condition:
        name = self.name()
        world = self.world(name)
        if sign := self.take(*_RELATIONS):
            return Condition(name, _RELATIONS[sign], (self.state(),), world)
        negated = self.take("not")
        if not self.take("in"):
            raise self.expected(f"'=' and a state after {name!r}")
        self.need("{")
        states = [self.state()]
        while self.need(",", "}") == ",":
            states.append(self.state())
        return Condition(name, "not in" if negated else "in", tuple(states), world)

    def name(self) -> str:
        return self.label("a variable's name")[0]

    def state(self) -> Any:
        text, was_quoted = self.label("a state")
        return text if was_quoted else bare_value(text)

    def label(self, what: str) -> tuple[str, bool]:
        token = _TOKEN.match(self.text, self.position)
        if token is None or token.lastgroup not in ("word", "quoted"):
            raise self.expected(what)
        self.position = token.end()
        if token["word"]:
            return token["word"], False
        return re.sub(r"""\\([\\'"])""", r"\1", token["quoted"][1:-1]), True

    def take(self, *choices: str) -> str | None:
        token = _TOKEN.match(self.text, self.position)
        if token is None or (text := token["sign"] or token["word"]) not in choices:
            return None
        self.position = token.end()
        return text

    def need(self, *choices: str) -> str:
        if taken := self.take(*choices):
            return taken
        raise self.expected(" or ".join(map(repr, choices)))

    def expected(self, what: str) -> QueryError:
        rest = self.text[self.position :].strip()
        found = repr(rest[:30]) if rest else "the end"
        return QueryError(
            f"Cannot read the query {self.text[:200]!r}: expected {what}, but found {found}. Write "
            "it like P(y=1 | do(x=0)), with quotes around names and states that hold spaces or "
            "signs."
        )
