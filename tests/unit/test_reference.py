"""The references name all that is public."""

import importlib
import inspect
import re

import pytest

from ingather.cli import main
from ingather.streams.gathering import Gathering, OpenedGathering, Until
from ingather.streams.stream import Parts
from tests.manual import ROOT

API = (ROOT / "docs/reference.md").read_text()
CLI = (ROOT / "docs/cli.md").read_text()
MODULES = ["", ".avro", ".faust", ".postgres", ".replay", ".sqlite", ".testing"]

PUBLIC = [
    (name, getattr(module, name))
    for module in (importlib.import_module(f"ingather{suffix}") for suffix in MODULES)
    for name in module.__all__
]
# Users get these from a method and never name them, so each is described under another name.
PUBLIC += [("Gathered", Gathering), ("Gathered", OpenedGathering), ("Gathered", Until)]
PUBLIC += [("Stream", Parts)]

NEVER_CONSTRUCTED = {"Gathered", "Runtime", "Stream", "Table", "Aggregate", "Codec", "NotHeld"}


def words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))


def entry(name):
    """The section that has the name in its heading, or else the rows that start with it."""
    sections = [text for text in API.split("\n## ") if name in words(text.partition("\n")[0])]
    rows = [row for row in API.splitlines() if name in words(row.partition(" | ")[0])]
    return "\n".join(sections or rows)


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self"}


def names_in(name, thing):
    """Its methods and fields, and the parameters of each."""
    if inspect.isfunction(thing):
        return parameters(thing)
    ours = [kind for kind in getattr(thing, "__mro__", ()) if "ingather" in kind.__module__]
    members = {member for kind in ours for member in (*vars(kind), *inspect.get_annotations(kind))}
    members = {member for member in members if not member.startswith(("_", "model_"))}
    members -= {"root"}  # pydantic's name for a RootModel's value
    called = members if name in NEVER_CONSTRUCTED else {*members, "__init__"}
    methods = [vars(kind).get(member) for kind in ours[:1] for member in called - members]
    methods += [vars(kind).get(member) for kind in ours for member in members]
    return members.union(*map(parameters, filter(inspect.isfunction, methods)))


@pytest.mark.parametrize(("name", "thing"), PUBLIC, ids=[name for name, _ in PUBLIC])
def test_every_public_name_method_and_parameter_is_in_the_reference(name, thing):
    assert {name, *names_in(name, thing)} - words(entry(name)) - {"args", "kwargs"} == set()


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_a_row_with_exactly_its_options(name):
    [row] = re.findall(rf"^\| `{name}[ `].*", CLI, re.MULTILINE)
    options = {option for parameter in main.commands[name].params for option in parameter.opts}
    options = {option for option in options if option.startswith("-")} - {"--app"}
    assert {word for word in words(row) if re.match(r"--?\w", word)} == options
