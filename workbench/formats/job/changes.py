"""The flags and keywords of `modify`."""

from collections.abc import Mapping
from typing import Any

from workbench.formats.job import options
from workbench.model.errors import InputError
from workbench.model.request import JobRequest

_NAMES = (
    "cpus mem gpus gpu_mem nodes pack exclusive time in preempt host exclude partition constraint "
    "name role nice priority comment after begin retries env setup workdir collect"
)
CHANGE_FIELDS = tuple(field for field in options.FIELDS if field.name in _NAMES.split())

_BLANK = JobRequest(command="")


def read_changes(flags: Mapping[str, object]) -> dict[str, Any]:
    """New values by attribute of `JobRequest`. None means not given, and an empty string or list clears a field."""
    attributes = {name: field.attribute for field in CHANGE_FIELDS for name in (field.name, *field.aliases)}
    for field in options.FIELDS:
        if field not in CHANGE_FIELDS and flags.get(field.name) is not None:
            raise InputError(f"A job's `{field.name}` cannot be modified. Cancel the job and submit it again.")
    cleared = {name for name, value in flags.items() if name in attributes and value in ("", [], (), [""])}
    changes = options.read_keywords({name: flags[name] for name in flags if name not in cleared}, CHANGE_FIELDS)
    changes |= {attributes[name]: getattr(_BLANK, attributes[name]) for name in cleared}
    if not changes:
        raise InputError("Say what to change, such as --time 2h.")
    return changes
