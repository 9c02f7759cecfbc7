"""The text of an SQL condition: the columns that it names, and its parts. Spark evaluates it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from dnm_spark.errors import DnmError
from dnm_spark.tables.columns import Finder

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:``|[^`])+`|\.?\w+|\S""")
_KEYWORD = re.compile(
    "(?i)and|or|not|in|is|as|null|true|false|between|r?like|case|when|then|else|end"
)
_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Condition:
    """A condition in Spark SQL, such as `mag_i < 24 AND flags & 4 = 0`."""

    text: str

    @property
    def words(self) -> list[str]:
        """The names in it that could be columns, as they were typed."""
        tokens = _TOKEN.findall(self.text)
        names = [
            token[1:-1].replace("``", "`") if token[0] == "`" else token
            for token, following in zip(tokens, [*tokens[1:], ""], strict=True)
            if re.match(r"`.|[^\W\d]", token) and following != "(" and not _KEYWORD.fullmatch(token)
        ]
        return list(dict.fromkeys(names))

    def columns(self, names: Collection[str]) -> dict[str, str]:
        """Map each word of the condition that means one of `names` to that column."""
        finder = Finder(names)
        for name in re.findall(r'"([^"]+)"\s*[<>=!]', self.text):
            if finder.has(name):
                raise DnmError(f'In Spark SQL "{name}" is text; write the column as `{name}`.')
        return {word: finder.find(word) for word in self.words if finder.has(word)}

    def parts(self) -> list["Condition"]:
        """Split the condition at each top-level AND. With a top-level OR it stays whole."""
        edges, depth, in_between = [0], 0, False
        for token in _TOKEN.finditer(self.text):
            word = token[0].lower()
            depth += (word in ("(", "case")) - (word in (")", "end"))
            if depth:
                continue
            if word == "or":
                return [self]
            if word == "and" and not in_between:
                edges += token.span()
            in_between = word == "between" or (in_between and word != "and")
        ends = [*edges[1::2], len(self.text)]
        return [Condition(self.text[a:b].strip()) for a, b in zip(edges[::2], ends, strict=True)]

    def numbers_sought(self, word: str) -> set[float]:
        """Return the numbers sought in `word = 99` or `word IN (99, -99)`."""
        pattern = rf"(?i){_named(word)}\s*(?:==?\s*({_NUMBER})|in\s*\(([^)]*)\))"
        found = " ".join(map("".join, re.findall(pattern, self.text)))
        return set(map(float, re.findall(_NUMBER, found)))

    def tests_bits(self, word: str) -> bool:
        """Whether the column is used with a bitwise operator, as in `word & 4`."""
        return bool(re.search(rf"{_named(word)}\s*([&|^]|>>)|[&|^]\s*{_named(word)}", self.text))


def _named(word: str) -> str:
    return rf"`?(?<!\w){re.escape(word)}(?!\w)`?"
