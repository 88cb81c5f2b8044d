"""Ways to look into the output folders that releases wrote."""

import csv
import json
import re

import pytest

PROSE = {"cause", "reasons", "action_reason", "check_failure"}  # Our own wording, which may change.
REGRADED = {"action", "action_score", "action_level", "rule_check.action_score", "action_score_floor"}


def is_regraded(path):
    """Is this the action score, or made from it? Stored replies are graded by today's rules."""
    return not REGRADED.isdisjoint(path)


def contents(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def leaves(value, path=()):
    """Each value inside some JSON, with the keys and indexes that lead to it."""
    if not value or not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, key))


def assert_includes(given, expected):
    """Each value of `expected`, a dict from a path of keys to a value, is at the same place in `given`."""
    found = dict(leaves(given))
    expected = {path: value for path, value in expected.items() if not (is_regraded(path) and path in found)}
    wanted = {path: pytest.approx(value) if isinstance(value, float) else value for path, value in expected.items()}
    differing = {path: (found.get(path, "absent"), value) for path, value in wanted.items()}
    differing = {path: pair for path, pair in differing.items() if pair[0] != pair[1]}
    assert not differing, differing


def tables(run):
    """A run's tables as plain columns. Of our own prose, it keeps only whether there is any."""
    found, optional = {}, {"requests": "llm_req", "attempts": "tasks"}
    for name in ("steps", "calls", *(name for name, section in optional.items() if section in run.summary)):
        frame = getattr(run, name)
        rows = json.loads(frame.to_json(orient="records"))
        found[name] = {key: [bool(row[key]) if key in PROSE else row[key] for row in rows] for key in frame.columns}
    return found


def layout(root):
    """The name of each file that users may rely on, and each key or column in it. Times and hashes are left out."""
    found = set()
    for path in root.rglob("*"):
        if path.is_dir() or path.name == ".rows.json" or path.suffix == ".npy":
            continue
        name, keys = re.sub(r"\d{8}T[\d.]+Z|[0-9a-f]{16,}", "*", path.relative_to(root).as_posix()), []
        if path.suffix == ".csv":
            keys = [(column,) for column in next(csv.reader(path.read_text("utf-8-sig").splitlines()))]
        elif path.suffix in (".json", ".jsonl") and path.name != "run.json":
            texts = path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]
            places = (place for text in texts for place, _ in leaves(json.loads(text)))
            keys = [tuple(key for key in place if isinstance(key, str)) for place in places]
        found |= {(name,), *((name, *key[: depth + 1]) for key in keys for depth in range(len(key)))}
    return found
