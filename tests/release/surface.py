"""Every name that users' programs may rely on, one to a line. `python -m tests.release.surface` prints them."""

import inspect

import msgspec
import typer

import workbench
from workbench.cli.main import app
from workbench.formats.job.options import OPTIONS
from workbench.simulator.results import Result


def commands(command, path):
    context = typer.Context(command)
    yield f"command {path}"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"command {path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name in command.list_commands(context) if hasattr(command, "list_commands") else ():
        yield from commands(command.get_command(context, name), f"{path} {name}")


def fields(kind):
    """Of a result, and of the results inside it."""
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield f"field {kind.cls.__name__}.{field.encode_name}"
            yield from fields(field.type)
    for inner in getattr(kind, "types", None) or filter(None, [getattr(kind, "item_type", None)]):
        yield from fields(inner)


def methods(owner):
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        if name.startswith("_") and name != "__init__":
            continue
        yield f"python {owner.__name__}.{name}"
        for position, each in enumerate(inspect.signature(method).parameters.values()):
            if each.kind is each.POSITIONAL_OR_KEYWORD and each.name != "self":
                yield f"python {owner.__name__}.{name} takes {each.name} in place {position}"
            if each.default is not each.empty:
                yield f"python {owner.__name__}.{name} may be given {each.name}"


def surface():
    lines = {*commands(typer.main.get_command(app), "workbench"), *fields(msgspec.inspect.type_info(Result))}
    lines |= {f"job key {name}" for field in OPTIONS for name in (field.name, *field.aliases)}
    lines |= {*methods(workbench.Client), *methods(workbench.Subscription)}
    for name in workbench.__all__:
        lines.add(f"python {name}")
        if isinstance(found := getattr(workbench, name), type) and issubclass(found, msgspec.Struct):
            lines.update(fields(msgspec.inspect.type_info(found)))
    return sorted(lines)


if __name__ == "__main__":
    print("\n".join(surface()))
