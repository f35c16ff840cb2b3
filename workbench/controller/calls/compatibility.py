"""Refuse what a newer client asks for and this controller would silently leave out."""

import msgspec

from workbench.model.errors import Refused
from workbench.model.request import JobRequest
from workbench.protocol.calls import Modify
from workbench.version import __version__


def too_old(lacking: str) -> Refused:
    return Refused(
        f"This controller ({__version__}) is older than your client and has no {lacking}. "
        "Upgrade Workbench where it runs, run `workbench down` and try again; tasks go on."
    )


def refuse_unknown_fields(given: object, understood: object) -> None:
    """An unknown field that is empty asks for nothing, so clients that merely know more still work."""
    if isinstance(given, dict) and isinstance(understood, msgspec.Struct):
        known = dict(zip(understood.__struct_encode_fields__, understood.__struct_fields__, strict=True))
        for name, value in given.items():
            if isinstance(understood, Modify) and name == "changes":  # Here an empty value clears a field.
                for field in value.keys() - JobRequest.__struct_fields__:
                    raise too_old(f"field {field[:60]!r}")
            elif name in known:
                refuse_unknown_fields(value, getattr(understood, known[name]))
            elif value and name != understood.__struct_config__.tag_field:
                raise too_old(f"field {name[:60]!r}")
    elif isinstance(given, list) and isinstance(understood, list | tuple):
        for value, converted in zip(given, understood, strict=False):
            refuse_unknown_fields(value, converted)
