"""Corrupt one value of a JSON document."""

import json

from hypothesis import strategies as st

ODD_VALUES = [None, True, -1, 0, 2, 1e308, 10**30, "", "x", [], [[]], [0], [1, [2]], {}]


def iter_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from iter_paths(value[key], (*path, key))


def with_value(document, path, value):
    document = inner = json.loads(json.dumps(document))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return json.dumps(document)


@st.composite
def corrupt_document(draw, document):
    path = draw(st.sampled_from(list(iter_paths(document))[1:]))
    return with_value(document, path, draw(st.sampled_from(ODD_VALUES)))
