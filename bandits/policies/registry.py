"""Converts between policies and their names, both as people type them and as saved files hold them."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from tlbandit.errors import InputError, suggest

from .base import Policy, is_built_in, is_unnamed, label_of, spell_settings
from .python import Described, factory_label
from .two_level import AnyPolicy, Level, TwoLevel, parts_of

Importer = Callable[[str], Any]
_WORDS = {"true": True, "false": False, "none": None}


def _subclasses(kind: type[Policy]) -> Iterator[type[Policy]]:
    """Yield every direct and indirect subclass of the policy class `kind` that has been defined so far."""
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _find_built_in() -> dict[str, type[Policy]]:
    """Import every module of this package, and return the built-in policy classes by name, in alphabetical order."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f".{module.name}", __package__)
    return dict(
        sorted({kind.name: kind for kind in _subclasses(Policy) if is_built_in(kind) and "name" in vars(kind)}.items())
    )


POLICIES = _find_built_in()


def parse_policy(name: str, importer: Importer | None = None, others: Collection[str] = ()) -> AnyPolicy:
    """Return the policy that a `name` stands for, written as on the command line.

    Args:
        name: A name such as `epsilon-greedy:0.1`, `thompson:alpha=1:beta=20` or `thompson/ucb1`. Your own compiled
            policy is `module.Class`, once its module is imported.
        importer: A function that imports and returns the object for a `module.Class` name. With it, the policy may
            also be in plain Python.
        others: Further names to suggest for a typo.

    Example:
        >>> parse_policy("ucb1:c=0.5:half-life=100")
        UCB1(half_life=100.0, c=0.5)
    """
    levels = [_parse_level(level.strip(), importer, others) for level in name.split("/")]
    if len(levels) > 2:
        raise InputError(f"policy {name!r} has {len(levels)} levels; the most is two")
    return _joined(levels)


def spell(policy: AnyPolicy) -> str:
    """Return the policy's name with its settings, as text that `parse_policy` reads back as the same policy.

    A user's class must be importable wherever the name is read.
    """
    return "/".join(
        _class_name(type(part)) + spell_settings(part) if isinstance(part, Policy) else _factory_name(part)
        for part in parts_of(policy)
    )


def to_stored(policy: AnyPolicy) -> list[dict[str, Any]]:
    """Return the policy as data for JSON: a dict for each level, with its "class" name and its "settings".

    Settings at their default are included, so that a later change of a default does not affect a saved file.
    """
    levels = parts_of(policy)
    if not all(isinstance(level, Policy) for level in levels):
        raise TypeError("a plain-Python policy cannot be saved without pickle; pickle the bandit if you trust the file")
    return [{"class": _class_name(type(level)), "settings": level.settings} for level in levels]  # type: ignore[arg-type, union-attr]


def from_stored(levels: list[dict[str, Any]], importer: Importer | None = None) -> AnyPolicy:
    """Return the policy that `to_stored` wrote as `levels`. An `importer`, if given, looks up a `module.Class` name."""
    policies: list[Level] = []
    for level in levels:
        kind = _find(level["class"], importer, ())
        if not (isinstance(kind, type) and issubclass(kind, Policy)):
            raise InputError(f"{level['class']} is not a compiled policy's class")
        if unknown := level["settings"].keys() - {field.name for field in fields(kind)}:
            raise InputError(f"{level['class']} no longer has the setting {unknown.pop()!r} that it was saved with")
        policies.append(kind(**level["settings"]))
    return _joined(policies)


def _joined(levels: list[Level]) -> AnyPolicy:
    """Return the only policy in `levels`, or a `TwoLevel` policy if there are two."""
    return levels[0] if len(levels) == 1 else TwoLevel(*levels)


def _class_name(kind: type[Policy]) -> str:
    """Return the name under which a policy class is saved: its short name if built in, and otherwise `module.Class`."""
    return kind.name if is_built_in(kind) else f"{kind.__module__}.{kind.__qualname__}"


def _factory_name(factory: Any) -> str:
    """Return a plain-Python policy's name as `module.Class`, followed by `:key=value` for each bound keyword."""
    if isinstance(factory, partial) and not factory.args:
        return _factory_name(factory.func) + "".join(f":{name}={value!r}" for name, value in factory.keywords.items())
    return (
        f"{factory.__module__}.{factory.__qualname__}" if hasattr(factory, "__qualname__") else factory_label(factory)
    )


def _find(name: str, importer: Importer | None, others: Collection[str]) -> Any:
    """Return the built-in policy class with this `name`, or the user's object for a `module.Class` name.

    Without an `importer`, only classes that are already defined are found, so that a saved file cannot make us run a
    module of its choosing. `others` are further names to suggest for a typo.
    """
    if "." not in name:
        if name.lower() not in POLICIES:
            raise InputError(f"unknown policy {name!r}: {suggest(name, [*POLICIES, *others], 'policies')}")
        return POLICIES[name.lower()]
    if importer:
        return importer(name)
    defined = [kind for kind in _subclasses(Policy) if not is_built_in(kind) and _class_name(kind) == name]
    if not defined:
        raise InputError(
            f"unknown policy {name!r}: if it is your own, import its module first, or name it with --policy"
        )
    return defined[-1]  # If a notebook has defined the class again, the latest definition wins.


def _parse_level(name: str, importer: Importer | None, others: Collection[str]) -> Level:
    """Return the policy for one level from a `name` with settings, such as "ucb1:c=0.5"."""
    base, *words = (word.strip() for word in name.split(":"))
    found = _find(base, importer, others)
    if isinstance(found, Policy):
        return replace(found, **_parse_settings(type(found), words, name))
    if isinstance(found, type) and issubclass(found, Policy):
        settings = _parse_settings(found, words, name)
        try:
            return found(**settings)
        except TypeError as error:  # A setting without a default was left out, or the class is at fault.
            raise InputError(f"policy {name!r}: {error}") from error
    return partial(found, **_parse_keywords(found, words, name)) if words else found


def _parse_keywords(factory: Any, words: list[str], name: str) -> dict[str, Any]:
    """Return the keyword arguments for a plain-Python policy's constructor, parsed from `words` such as "share=0.2".

    `name` is the policy's whole name, for error messages.
    """
    known, settings = (
        [
            parameter
            for parameter in list(inspect.signature(factory).parameters)[2:]
            if parameter not in Described._fields
        ],
        dict[str, Any](),
    )
    for word in words:
        key, _, text = (part.strip() for part in word.rpartition("="))
        if (key := key.replace("-", "_")) not in known:
            hint = suggest(key, known, "settings") if known else "it takes no settings"
            raise InputError(f"policy {name!r} has no setting {key or text!r}; {hint}")
        if isinstance(inspect.signature(factory).parameters[key].default, str):
            settings[key] = text
            continue
        try:
            as_number = int if text.removeprefix("-").isdecimal() else float
            settings[key] = _WORDS[text.lower()] if text.lower() in _WORDS else as_number(text)
        except ValueError:
            raise InputError(f"policy {name!r}: the setting {text!r} must be a number") from None
    return settings


def _parse_settings(kind: type[Policy], words: list[str], name: str) -> dict[str, Any]:
    """Return the settings for the policy class `kind`, by field name, parsed from `words` such as "c=0.5" or "0.1".

    `name` is the policy's whole name, for error messages.
    """
    known = {
        setting.name.lower().replace("_", "-"): setting.name
        for setting in sorted(fields(kind), key=lambda setting: bool(setting.kw_only))
    }
    unnamed, settings = [setting.name for setting in fields(kind) if is_unnamed(setting)], {}
    for word in words:
        key, equals, text = (part.strip() for part in word.lower().rpartition("="))
        key = key.replace("_", "-")
        if not equals and not unnamed:
            example = f" without its name; write it as in {next(iter(known))}={text}" if known else ""
            raise InputError(f"policy {name!r}: {label_of(kind)} takes no setting {text!r}{example}")
        if equals and key not in known:
            hint = suggest(key, known, "settings") if known else "it has none"
            hint = "it keeps no counts that could fade" if key == "half-life" else hint
            raise InputError(f"policy {name!r}: {label_of(kind)} has no setting {key!r}; {hint}")
        field = known[key] if equals else unnamed.pop(0)
        if field in settings:
            raise InputError(f"policy {name!r}: {field} is given twice")
        try:
            settings[field] = _WORDS[text] if text in _WORDS else float(text)
        except ValueError:
            raise InputError(f"policy {name!r}: the setting {text!r} must be a number") from None
    return settings


def import_policy(name: str) -> Any:
    """Import and return the class, function or `Policy` object that `name`, written "module.Class", refers to.

    The working directory is appended to `sys.path` first. Any failure is raised as `InputError`.
    """
    module, _, attribute = name.rpartition(".")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        policy = getattr(importlib.import_module(module), attribute)
        if not (callable(policy) or isinstance(policy, Policy)):
            raise TypeError(f"it is a {type(policy).__name__}, and no class")
        return policy
    except Exception as error:
        raise InputError(f"policy {name!r} cannot be imported as module.Class: {error}") from error
