"""The public surface as lines of text, and the command's own parser for examples."""

import ast
import enum
import importlib
import inspect
import re
import shlex
import textwrap
import typing

import click

import staysail
from staysail._cli import _staysail

MODULES = ["staysail", *(f"staysail.{n}" for n in ("console", "dialect", "settings", "testing"))]
#: Users get these from us, so how they are constructed is private.
HANDED_OUT = """
    Agent AgentInfo BlockingConsole BlockingRemote BlockingStream Console Counter Fault Histogram
    LinkStatus Local Remote Sender State Stream Watchdog Wire
"""
#: Records are read by attribute, so that they can gain fields.
_PLAIN_BASES = object, tuple, typing.Generic
_PROTOCOLS = "aenter", "aiter", "call", "enter", "init_subclass", "iter"


def _is_options(parameter):
    return typing.get_origin(parameter.annotation) is typing.Unpack


def _parameter(parameter):
    if parameter.kind is parameter.VAR_POSITIONAL:
        return "*args"
    if parameter.kind is parameter.VAR_KEYWORD:
        if not _is_options(parameter):
            return "**kwargs"
        (options,) = typing.get_args(parameter.annotation)
        return ", ".join(f"{name}=..." for name in sorted(options.__annotations__))
    if (default := parameter.default) is parameter.empty:
        return parameter.name
    literal = type(default) in (type(None), bool, int, float, str) or default == ()
    return f"{parameter.name}={repr(default) if literal else '...'}"


def _signature(function, *, bound=False):
    words, starred = [], False
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    for each, following in zip(parameters, [*parameters[1:], None], strict=False):
        named = each.kind is each.KEYWORD_ONLY or _is_options(each)
        if named and not starred:
            words.append("*")
        starred |= named or each.kind is each.VAR_POSITIONAL
        words.append(_parameter(each))
        if each.kind is each.POSITIONAL_ONLY and (not following or following.kind != each.kind):
            words.append("/")
    return f"({', '.join(words)})" + " async" * inspect.iscoroutinefunction(function)


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "staysail"


def _attributes(cls):
    """Those that are annotated, or assigned to ``self``."""
    assigned = {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", "") == "self"
    }
    return {*assigned, *inspect.get_annotations(cls)}


def _members(cls):
    found = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys(_attributes(owner), "")
        for name, member in vars(owner).items():
            member = getattr(member, "__func__", member)
            if isinstance(member, enum.Enum):
                found[name] = f" = {member.value!r}"
            else:
                found[name] = _signature(member, bound=True) if inspect.isfunction(member) else ""
    special = [f"__{name}__" for name in _PROTOCOLS]
    return {name: text for name, text in found.items() if name[0] != "_" or name in special}


def _class_lines(path, cls):
    bases = [
        base.__name__
        for base in cls.__bases__
        if (base.__name__ in staysail.__all__ if _is_ours(base) else base not in _PLAIN_BASES)
    ]
    yield f"class {path}" + (f": {', '.join(bases)}" if bases else "")
    made = any(_is_ours(each) and {"__init__", "__new__"} & {*vars(each)} for each in cls.__mro__)
    if made and cls.__name__ not in HANDED_OUT.split():
        yield path + _signature(cls)
    for name, text in sorted(_members(cls).items()):
        yield f"{path}.{name}{text}"


def python_lines():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(thing):
                yield from _class_lines(path, thing)
            else:
                yield path + _signature(thing)


def commands(group=_staysail, path="staysail"):
    """Every command and group, by its full name."""
    yield path, group
    context = click.Context(group)
    for name in sorted(group.list_commands(context)) if isinstance(group, click.Group) else ():
        yield from commands(group.get_command(context, name), f"{path} {name}")


def _choices(parameter):
    return "|".join(getattr(parameter.type, "choices", ()))


def _argument(argument):
    word = (_choices(argument) or "ARG") + "..." * (argument.nargs < 0)
    return word if argument.required else f"[{word}]"


def _option(option):
    words = [", ".join(option.opts + option.secondary_opts)]
    if not option.is_flag:
        duration = option.type.name == "seconds"
        words.append(_choices(option) or ("SECONDS" if duration else "VALUE"))
        if isinstance(option.default, int | float | str):
            words.append(f"= {option.default:g}" if duration else f"= {option.default}")
    traits = {"repeatable": option.multiple, "required": option.required, "ignored": option.hidden}
    return " ".join([*words, *(f"({name})" for name, holds in traits.items() if holds)])


def command_lines():
    for path, command in commands():
        options = [each for each in command.params if isinstance(each, click.Option)]
        yield " ".join([path, *(_argument(each) for each in command.params if each not in options)])
        yield from sorted(f"{path} {_option(option)}" for option in options)


def shell_examples(page):
    """The words after ``staysail`` in each such line of a page's shell blocks."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("staysail ")]


def parse(words):
    """A command's parameters, without running it. Raises click.UsageError."""
    name, *arguments = words
    parent = click.Context(_staysail)
    return _staysail.get_command(parent, name).make_context(name, arguments, parent).params


def described(schema):
    """A published schema, one member a line."""

    def typed(field):
        return f"{field.name}: {field.type}" + f" in {field.unit}" * bool(field.unit)

    yield f"{schema.name} {schema.kind} {schema.severity}".strip()
    for field in schema.fields:
        yield f"{schema.name} {field.role} {typed(field)}"
    for method in schema.methods:
        yield f"{schema.name} method {method.name} -> {method.result}"
        for each in method.arguments:
            default = "" if each.required else " = ..."
            yield f"{schema.name} method {method.name}({typed(each)}{default})"
