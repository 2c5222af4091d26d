"""This module reads ARFF as Weka does, with labels that Mulan's XML or MEKA's `-C` names."""

import array
import dataclasses
import datetime
import itertools
import re
import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slem_jax.tables.cells import tidy
from slem_jax.tables.limits import QUOTED, check_size
from slem_jax.tables.readers.text_files import numbered_lines, unpacked
from slem_jax.tables.table import Table, reachable

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|%.*|[{}'"]|[^\s,{}%'"][^\s,{}%]*""")
_SPECIAL = re.compile(r"""['"%{}]""")
_ESCAPE, _ESCAPED = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.)"), dict(zip("nrt", "\n\r\t"))
_MEKA = re.compile(r"-C\s+(-?\d+)")
# These turn Java's letters for a date into strptime's. A run that is not listed goes by its letter.
_JAVA_DATE = {"yy": "y", "MMMM": "B", "MMM": "b", "LLLL": "B", "LLL": "b", "EEEE": "A"}
_JAVA_DATE |= dict(zip("yYMLdDEuwHkhKmsSazZX", "YYmmdjauUHHIIMSfpzzz"))
_ZONES = {"UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


@dataclasses.dataclass
class _Attribute:
    """The header declares this attribute. All but numbers are held as places among `values`."""

    name: str
    kind: str
    values: dict[Any, int]
    pattern: str = ""
    nodes: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # with their parents

    def number(self, token: str) -> float:
        """Return the number that stands for a cell, and refuse an undeclared value."""
        if token in ("?", ""):
            return np.nan
        text = _unquote(token)
        try:
            if self.kind == "nominal":
                return self.values[text]
            if self.kind == "numeric":
                return float(text)
            if self.nodes and not self.nodes.keys() >= set(text.split("@")):
                raise KeyError(text)
            value = _java_date(text, self.pattern) if self.pattern else text
        except (KeyError, ValueError):
            raise ValueError(f"{text[:QUOTED]!r} is no value of {self.name!r}") from None
        return self.values.setdefault(value, len(self.values))

    def columns(self, numbers: np.ndarray) -> list[pd.Series]:
        """Turn its rows' numbers into a column, or into one for each node of a hierarchy."""
        if self.kind == "numeric":
            return [pd.Series(numbers, name=self.name)]
        codes = np.nan_to_num(numbers, nan=-1).astype(np.int32)
        if self.kind == "nominal":
            return [pd.Series(pd.Categorical.from_codes(codes, list(self.values)), name=self.name)]
        if not self.nodes:
            return [pd.Series(np.array([*self.values, None], object)[codes], name=self.name)]
        # A row names its deepest nodes, and has their ancestors too.
        check_size(len(numbers), len(self.nodes), f"the hierarchy {self.name!r}")
        flags = np.zeros((len(self.values) + 1, len(self.nodes)), np.int8)
        flags[-1] = -1  # for a row that has "?"
        places = {node: index for index, node in enumerate(self.nodes)}
        for own, text in zip(flags, self.values):
            own[[places[node] for node in reachable(text.split("@"), self.nodes)]] = 1
        nodes = (pd.Categorical.from_codes(own, ["0", "1"]) for own in flags[codes].T)
        return [pd.Series(own, name=node) for node, own in zip(self.nodes, nodes)]


def _java_date(text: str, pattern: str) -> datetime.datetime:
    """Parse a date that Java wrote. It names zones, and has hours that run to 24 or start at 0."""
    zone = rf"\b({'|'.join(_ZONES)})\b(?![-+])"
    text = re.sub(zone, lambda found: f"{100 * _ZONES[found[0]]:+05}", text).replace("GMT", "")
    old, new = ("0?0", "12") if "%I" in pattern else ("24", "00")
    return datetime.datetime.strptime(re.sub(rf"(?<![-+:\d]){old}(?=:)", new, text), pattern)


def read_arff(path: Path, encoding: str) -> Table:
    """Read the file's table, with the labels and the rows' weights that it gives."""
    lines = _lines(path, encoding)
    relation, attributes = _header(lines, path)
    places = array.array("q")  # the rows are counted before any is held
    for number, _ in lines:
        places.append(number)
        check_size(len(places), len(attributes), str(path))
    # What a sparse row leaves out is 0, which for a nominal attribute is its first value.
    numbers, weights = np.zeros((len(places), len(attributes)), order="F"), np.ones(len(places))
    lines = _lines(path, encoding)
    _header(lines, path)
    for row, (number, line) in enumerate(lines):
        try:
            weights[row] = _read_row(line, attributes, numbers[row])
        except ValueError as error:
            raise ValueError(f"{path} is not valid ARFF: {error}, at line {number}") from error
    columns = itertools.chain(*map(_Attribute.columns, attributes, numbers.T))
    frame = pd.concat(columns, axis=1).set_axis(pd.Index(np.array(places), name="line"))
    parents = {node: above for own in attributes for node, above in own.nodes.items()}
    labels = (*_labels(relation, [own.name for own in attributes], path), *parents)
    return Table(frame, None, labels, weights if any(weights != 1) else None, parents)


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, after its number."""
    return ((number, line) for number, line in numbered_lines(path, encoding) if line[0] != "%")


def _tokens(line: str) -> list[str]:
    """Split a line at commas and white space. A quoted token keeps its quotes."""
    if not _SPECIAL.search(line):
        return line.replace(",", " ").split()
    tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise ValueError("a quote is not closed")
    return tokens


def _unquote(token: str) -> str:
    """Return a token without its quotes, and with its escapes resolved."""

    def unescape(found: re.Match[str]) -> str:
        """Return the character that one escape stands for."""
        code = found[1]
        if len(code) == 1:
            return _ESCAPED.get(code, code)
        return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))

    return _ESCAPE.sub(unescape, token[1:-1]) if token[0] in "'\"" else token


def _header(lines: Iterator[tuple[int, str]], path: Path) -> tuple[str, list[_Attribute]]:
    """Read the lines up to @data, and return the relation's name and the attributes."""
    relation, number = "", 0
    attributes: list[_Attribute] = []
    for number, line in lines:
        try:
            word, *rest = _tokens(line) or [","]
            if word.lower() == "@data" and attributes:
                return relation, attributes
            if word.lower() == "@relation":
                relation = " ".join(map(_unquote, rest))
            elif word.lower() == "@attribute" and len(rest) > 1:
                attributes.append(_declared(*rest))
            else:
                raise ValueError(f"expected @relation, @attribute or @data, not {line[:QUOTED]!r}")
        except ValueError as error:
            raise ValueError(f"{path} is not valid ARFF: {error}, at line {number}") from error
        check_size(1, len(attributes), str(path))
    raise ValueError(f"{path} is not valid ARFF: it has no @data" if number else f"{path} is empty")


def _declared(name: str, kind: str, *rest: str) -> _Attribute:
    """Build an attribute from the tokens that follow @attribute."""
    name, kind = tidy(_unquote(name)), kind.lower()
    if kind == "{" and "}" in rest:
        values = dict.fromkeys(map(_unquote, rest[: rest.index("}")]))
        return _Attribute(name, "nominal", {value: code for code, value in enumerate(values)})
    if kind.partition("[")[0] in ("numeric", "real", "integer"):  # which may be given a range
        return _Attribute(name, "numeric", {})
    if kind == "hierarchical" and rest:
        return _Attribute(name, kind, {}, nodes=_parents([_unquote(t).split("/") for t in rest]))
    if kind not in ("string", "date"):
        raise ValueError(f"{name!r} is not numeric, nominal, hierarchical, a string or a date")

    def directive(found: re.Match[str]) -> str:
        """Translate one run of Java's letters, or one quoted text, for strptime."""
        if found[1] is not None:  # quoted text, or two quotes for one
            return found[1] or "'"
        code = _JAVA_DATE.get(found[0][:4]) or _JAVA_DATE.get(found[0][0])
        return f"%{code}" if code else {"G": "AD"}.get(found[0][0], found[0])

    java = " ".join(map(_unquote, rest)) or "yyyy-MM-dd'T'HH:mm:ss"
    pattern = re.sub(r"'([^']*)'|([A-Za-z])\2*", directive, java.replace("%", "%%"))
    return _Attribute(name, kind, {"": 0}, pattern if kind == "date" else "")


def _parents(paths: list[list[str]]) -> dict[str, list[str]]:
    """Return the parents of each node that a `hierarchical` attribute declares.

    The attribute lists either the paths of a tree, such as 4/6/2, which are the nodes' names, or
    the edges of a graph as parent/child. The edges start at "root", which is no node.
    """
    if all(len(path) == 2 for path in paths) and any(path[0] == "root" for path in paths):
        parents: dict[str, list[str]] = {n: [] for path in paths for n in path if n != "root"}
        for parent, child in paths:
            if child == "root":
                raise ValueError(f"the root cannot be a child of {parent!r}")
            parents[child] += [parent] if parent != "root" else []
        return parents
    paths = paths + [path[:depth] for path in paths for depth in range(1, len(path))]
    return {"/".join(path): ["/".join(path[:-1])] if path[1:] else [] for path in paths}


def _read_row(line: str, attributes: list[_Attribute], out: np.ndarray) -> float:
    """Fill in one row, and return its weight."""
    tokens, weight, width = _tokens(line), 1.0, len(attributes)
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        tokens, weight = tokens[:-3], float(tokens[-2])
    if tokens[:1] == ["{"]:
        pairs = tokens[1:-1]
        if tokens[-1] != "}" or len(pairs) % 2:
            raise ValueError("a sparse row must be pairs of an index and a value, in braces")
        for index, token in zip(pairs[::2], pairs[1::2]):
            if not index.isdigit() or int(index) >= width:
                raise ValueError(f"there is no attribute number {index}")
            out[int(index)] = attributes[int(index)].number(token)
        return weight
    if len(tokens) < width:  # an empty cell is a missing one
        tokens = _tokens(re.sub(r"^(?=,)|(?<=,)\s*(?=,|$)", "?", line))
    if len(tokens) != width:
        raise ValueError(f"{len(tokens)} values for {width} attributes (quote any with spaces)")
    out[:] = [attribute.number(token) for attribute, token in zip(attributes, tokens)]
    return weight


def find_xml(path: Path) -> Path | None:
    """Find the XML file beside an ARFF file. `scene.xml` also serves `scene-train.arff`."""
    path = unpacked(path)
    stem = re.sub(r"([-_](train|test|sparse))+$", "", path.stem)
    options = (path.with_suffix(".xml"), path.with_name(f"{stem}.xml"))
    return next((option for option in options if option.is_file()), None)


def _labels(relation: str, names: list[str], path: Path) -> list[str]:
    """Return the labels that a Mulan XML file names, at any depth, or else MEKA's `-C` does."""
    if xml := find_xml(path):
        try:
            nodes = ElementTree.parse(xml).iterfind(".//{*}label")
        except ElementTree.ParseError as error:
            raise ValueError(f"{xml} is not a Mulan label file: {error}") from error
        # They come in the table's order, as Mulan reads them. An unknown name is refused later.
        named = {tidy(node.get("name", "")) for node in nodes}
        return [name for name in names if name in named] + sorted(named.difference(names))
    # A Weka filter appends its own options, which do not count.
    found = _MEKA.search(relation.partition("weka.filters.")[0])
    if abs(count := int(found[1]) if found else 0) > len(names):
        raise ValueError(f"{path} says -C {count}, but it has only {len(names)} attributes")
    return names[:count] if count >= 0 else names[count:]
