"""This module rewrites the header of an older model file in the current format.

This is the only module that knows of earlier formats. It works on the JSON tree, before any object
is built, so no class has to keep an old field or an old way of reading. The numbers here were
constants of the releases that wrote those files, and never change.

A *node* is `{"record": name, "fields": {...}}`; `records.py` has the rest of the syntax. By the
time that a node is rewritten, its arrays stand in place of their references.
"""

import ast
import re
from typing import Any

import numpy as np

_MODELS = ("slem", "auto_slem", "ilf", "neural")  # those of format 1


def migrate(node: Any, arrays: list[np.ndarray], version: int) -> Any:
    """Return a part of a file's header, of format `version`, in today's format.

    Each array takes the place of its reference. A user's own records pass through.
    """
    match node:
        case {"array": int(index)}:
            return arrays[index]
        case {"record": str(name), "fields": fields}:
            fields = {field: migrate(value, arrays, version) for field, value in fields.items()}
            node = _from_1(name, fields) if version < 2 else node | {"fields": fields}
            if version < 4:
                _from_2_or_3(node["record"], node["fields"])
                node = _wrapped(node)
        case dict():
            return {kind: migrate(inner, arrays, version) for kind, inner in node.items()}
        case list():
            return [migrate(item, arrays, version) for item in node]
    return node


def _node(record: str, /, **fields: Any) -> dict:
    """Return the node of a record with this name and these fields."""
    return {"record": record, "fields": fields}


def _from_1(name: str, fields: dict) -> dict:
    """Rewrite a record of format 1, whose parts are rewritten already, as one of format 2."""
    if name in _MODELS:
        scaler = fields["frontend"] and fields["frontend"]["fields"].pop("scaler")
        fields["transform"] = scaler
    match name:
        case "column" if fields["levels"] is None:
            return _node("number", name=fields["name"])
        case "column":
            name = "category"
        case "scaler":
            fields["fill"] = np.zeros_like(fields["mean"])
        case "calibrator":
            zero = np.zeros_like(fields["bias"])
            fields |= {"knee": 0.1, "in_logs": {"tuple": [False]}}
            fields |= {"shares": zero, "doubt": zero[0, ...]}
            if (coupling := fields.pop("coupling")) is not None:
                # AutoSLEM's also joined the targets, and what it allowed was joint classes.
                fields |= {"factors": np.exp(coupling) * fields["allowed"], "allowed": zero == 0}
        case "ilf":
            fields["transform"] = _in_turn(fields["transform"], fields.pop("scaler"))
        case "auto_slem":
            own = {part: fields.pop(part) for part in ("predictor", "ridge")}
            kernel = _node("kernel_scorer", transform=fields.pop("ranks"), **own)
            factors = fields["calibrator"]["fields"].pop("factors")
            coupling = _node("coupling", layout=fields.pop("joint"), factors=factors, steps=0)
            fields |= {"scorers": {"tuple": [kernel]}, "coupling": coupling}
            return _node("portfolio", listing=None, list_share=None, **fields)
    return _node(name, **fields)


def _in_turn(first: dict | None, second: dict | None) -> dict | None:
    """Join the nodes of two transforms, of which either may be absent."""
    return _node("in_turn", first=first, second=second) if first and second else first or second


def _from_2_or_3(name: str, fields: dict) -> None:
    """Rewrite the fields of a record of format 2 or 3, in place, as those of format 4."""
    if name == "network_inputs" and "rich" in fields:
        fields["embedded"] = fields.pop("rich")
    elif name == "slem":
        fields["regression"] = fields.pop("predictor")
    elif name == "portfolio":
        groups, listing = (_raking(fields.pop(part)) for part in ("coupling", "listing"))
        shares = {part: fields.pop(part, None) for part in ("list_share", "latent", "latent_share")}
        fields["coupling"] = _node("raked_coupling", groups=groups, listing=listing, **shares)
    elif name == "neural":
        code = {part: fields.pop(part) for part in ("codebook", "decoder", "temperature")}
        fields["head"] = fields.pop("readout", None) or _node("code_head", **code)
    elif name == "schema" and "features" in fields:
        # The columns of x were listed apart from a model's, and had dates and text as categories.
        views = {view["fields"]["name"]: view for view in fields["features"]["tuple"]}
        rich, plain = fields.pop("rich", None), fields.pop("features")
        fields["columns"] = rich if rich and rich["tuple"] else plain
        for column in fields["columns"]["tuple"]:
            view = views.get(column["fields"]["name"], column)
            if column["record"] in ("date", "text") and view["record"] == "category":
                column["fields"]["categories"] = view["fields"]["levels"]
    if "frontend" in fields and fields.get("thresholds") is not None:
        fields["thresholds"] = _node("thresholds", targets=fields["thresholds"])
    if frontend := fields.get("frontend"):
        schema = frontend["fields"]["schema"]["fields"]
        if name == "portfolio":
            fields["relevances"] = _relevances(fields["relevances"], schema["columns"]["tuple"])
        verbatim = schema["spelling"]["fields"].pop("verbatim", True)
        for column in schema["columns"]["tuple"]:
            _one_coding(column["record"], column["fields"], verbatim)


def _raking(node: dict | None) -> dict | None:
    """Rewrite a table of factors. Its learned groups, in padded arrays, become fixed ones."""
    if node is None or (layout := node["fields"]["layout"])["record"] == "grouping":
        return node and _node("raking", **node["fields"])
    owners, table = layout["fields"]["owners"], layout["fields"]["table"]
    used = (table >= 0).any(axis=1)
    if not used.any():  # a list, where no row had every label
        return None
    groups = [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
    packed = (table[table[:, own[0]] >= 0][:, own].astype("<i4").tobytes() for own in groups)
    grouping = _node(
        "grouping",
        space=layout["fields"]["space"],
        groups={"tuple": [{"tuple": own.tolist()} for own in groups]},
        combinations={"tuple": [{"bytes": np.frombuffer(p, np.uint8)} for p in packed]},
    )
    factors = node["fields"]["factors"][used]
    return _node("raking", layout=grouping, factors=factors, steps=node["fields"]["steps"])


def _wrapped(node: dict) -> dict:
    """Move what concerns a table out of a model's record, and into a "table_model" around it.

    The record may be ours or a user's. One that is not a model's is returned as it is.
    """
    fields = node["fields"]
    if "frontend" not in fields:
        return node
    fields.pop("takes_missing", None)
    fields["transform"] = _in_turn(fields.pop("encoding", None), fields.get("transform"))
    frontend = fields.pop("frontend")
    return _node("table_model", inner=node, **frontend["fields"]) if frontend else node


def _one_coding(kind: str, fields: dict, verbatim: bool) -> None:
    """Rewrite a column for today's reading. A `verbatim` model saw bytes as Python spells them."""
    for retired in ("categories", "strict", "emoji"):
        fields.pop(retired, None)
    if kind == "date":
        fields["origin"] /= 86_400
    elif kind == "text" and verbatim:
        words = fields["levels"]["tuple"]
        fields["garbled"] = any(re.match("b |.*_x000d_", word) for word in words)
    elif kind == "tags" and verbatim:
        tags = fields["levels"]["tuple"]
        for index in (i for i, tag in enumerate(tags) if re.fullmatch(r"b'([^'\\]|\\.)*'", tag)):
            tags[index] = ast.literal_eval(tags[index]).decode(errors="backslashreplace")


def _relevances(shares: np.ndarray, columns: list[dict]) -> np.ndarray:
    """Move the relevances from an older format's columns of `data.x` to the current columns."""
    parts, start = [shares[:0]], 0
    for kind, fields in ((column["record"], column["fields"]) for column in columns):
        count = len((fields.get("categories") or fields.get("levels", {"tuple": "x"}))["tuple"])
        was = now = fields.get("width", count - (count == 2 and kind != "tags"))
        if kind == "date":
            now = (7 if fields["calendar"] else 1) + 3 * fields["clock"]
        if kind in ("date", "text") and not fields.get("categories", {}).get("tuple"):
            was = now if fields.get("strict") else 0
        if kind in ("text", "codes") or fields.get("slots"):
            was, now = 0 if kind == "tags" else was, 0
        own, start = shares[start : start + was], start + was
        parts.append(own if was == now else np.full(now, own.sum() / max(now, 1), shares.dtype))
    return np.concatenate(parts)
