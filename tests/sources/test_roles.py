"""Roles for fields, apart from any format."""

import textwrap

import numpy as np
import pytest

import refgame as rg
from refgame._sources import roles
from refgame._sources.roles import Field, Options, find_roles, table_of


def table(class_column=None, class_names=None, **values):
    fields = [Field(name, lambda v=v: v, class_names=class_names) for name, v in values.items()]
    count = len(next(iter(values.values())))
    found = find_roles(fields, Options(class_column=class_column), "the data")
    return table_of(list(map(str, range(count))), found)


def classes(**values):
    found = table(**values)
    return [found.classes[label] for label in found.labels]


def test_the_example_holds():
    exec(textwrap.dedent(roles.__doc__.partition("Example:")[2]), dict(vars(roles)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"Class Name": ["b", "a"]}, ["b", "a"]),
        ({"label": np.array([[3.0], [1.0]])}, ["3", "1"]),
        ({"y": np.eye(3)[[2, 0]]}, ["2", "0"]),
        ({"x": [4, 5], "y": [1, 2]}, ["all", "all"]),
        ({"label": [0, 1, -1]}, ["0", "1", "unlabelled"]),
        ({"label": [1, -1]}, ["1", "-1"]),
        ({"label": [7, 3], "class": ["a", "b"]}, ["a", "b"]),
        ({"label": ["a", None], "split": ["train", "test"]}, ["a", "unlabelled"]),
        ({"label": ["a", None], "class_column": "label"}, ["a", "unlabelled"]),
        ({"label": ["", None], "class_column": "label"}, ["unlabelled"] * 2),
        ({"label": [5, 2], "class_names": {2: "crane", 5: "crane"}}, ["crane (5)", "crane"]),
        ({"species": ["a", "b"], "class_column": False}, ["all", "all"]),
    ],
)
def test_classes(values, expected):
    assert classes(**values) == expected


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"label": [[0, 1], [2, 3]]}, "several values"),
        ({"label": [f"a boat at pier {n}" for n in range(4)]}, "sentence"),
        ({"label": [0.25, 0.5]}, "fractions"),
        ({"label": ["", None]}, "'label' is blank in every row"),
        ({"label": ["a", ""]}, "row 1: the class is missing"),
        ({"label": [0, 0, 1], "class": ["a", "b", "b"]}, "several columns"),
        ({"label": [-1, 1], "class_names": {0: "a", 1: "b"}}, "labels '-1'"),
        ({"species": ["a", "b"]}, "'species' may be"),
        ({"ant": [1, 0], "bee": [0, 1]}, "one-hot"),
        ({"caption": ["a", "b"], "label": [0]}, "1 values for 2 items"),
        ({"view": ["photo", "drawing"]}, "row 1: the view must be"),
    ],
)
def test_refusals(values, cause):
    with pytest.raises(rg.DataError, match=cause):
        table(**values)


def test_an_instance_counts_within_its_class():
    found = table(label=list("abab"), instance=[1, 1, 1, None], view=["photo"] * 3 + ["Sketch"])
    assert found.instances.tolist() == [0, 1, 0, 2]
    assert found.views.tolist() == [0, 0, 0, 1]
