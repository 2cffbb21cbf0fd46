"""What `help()` shows: each public name has a docstring with its arguments and an example that runs."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass

import matplotlib
import pytest

import gapkernel as gk
import gapkernel.explain
import gapkernel.formats
import gapkernel.sklearn


def public():
    for module in (gk, gk.explain, gk.formats, gk.sklearn):
        for name in module.__all__:
            yield name, getattr(module, name)
    for owner in (gk.Kernel, gk.Model):
        for name, member in inspect.getmembers(owner, inspect.isroutine):
            if not name.startswith("_") and name != "set_params":  # which only refuses
                yield f"{owner.__name__}.{name}", member


PUBLIC = dict(public())


@pytest.mark.parametrize("name", PUBLIC)
def test_has_its_arguments_and_an_example_that_runs(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    member = PUBLIC[name]
    text = inspect.getdoc(member)
    if isinstance(member, type):
        arguments = (
            [field.name for field in fields(member)] if is_dataclass(member) and member is not gk.Prepared else []
        )
    else:
        arguments = list(inspect.signature(member).parameters)
    assert [a for a in arguments if a != "self" and a[0] != "_" and not re.search(rf"\b{a}\b", text)] == []
    examples = doctest.DocTestParser().get_doctest(text, {"gk": gk}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted and not failed


def test_options_are_keywords_with_types():
    dtype = inspect.signature(gk.Kernel.gram).parameters["dtype"]
    assert (dtype.kind, dtype.default, dtype.annotation) == (dtype.KEYWORD_ONLY, "float64", "DTypeLike")
