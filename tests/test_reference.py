"""Each public name is described with its parameters, has real types, and has an example that runs."""

import dataclasses
import doctest
import importlib
import inspect
import re
import sys
import typing

import pytest

import replay
from replay.cli.run import run as run_command
from replay.settings import Settings

MODULES = ["bandits", "bandits.compiled", "bandits.testing", "bandits.personal", "clustering", "replay"]
PUBLIC = {
    f"{module}.{name}": getattr(importlib.import_module(module), name)
    for module in MODULES
    for name in importlib.import_module(module).__all__
}
MADE_BY_US = ("Recommender", "Visit", "Results")  # no one calls their constructors


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = PUBLIC[name]
    names = vars(sys.modules[public.__module__]) | {"__name__": "__main__"}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_described_and_typed(name):
    public = PUBLIC[name]
    functions = [(public, public.__doc__)] if inspect.isfunction(public) else []
    if inspect.isclass(public):
        members = [getattr(public, own) for own in vars(public) if not own.startswith("_")]
        functions = [(member, inspect.getdoc(member)) for member in members if inspect.isroutine(member)]
        if dataclasses.is_dataclass(public) or ("__init__" in vars(public) and public.__name__ not in MADE_BY_US):
            functions.append((public.__init__, public.__doc__))
    for function, description in functions:
        hints = typing.get_type_hints(function)
        for parameter in parameters(function):
            assert re.search(rf"`{parameter}`|^ +{parameter}: ", description or "", re.MULTILINE), (function, parameter)
            assert hints[parameter] is not typing.Any
        # An item is whatever the caller's IDs are.
        assert hints["return"] is not typing.Any or function.__name__ in ("select", "setting")


def test_flags_keywords_and_keys_of_a_file_are_the_same_settings():
    keys = {field.alias or name for name, field in Settings.model_fields.items()}
    assert set(parameters(replay.run)) == keys == {option.name for option in run_command.params} | {"fingerprint"}
