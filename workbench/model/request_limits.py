"""How large the parts of a request may be. A job is kept in memory, listed and sent to hosts as a whole."""

from workbench.model.errors import InputError
from workbench.model.request import JobRequest

LONGEST_NAME = 1024
LONGEST_COMMENT = 65_536
LONGEST_PATH = 4096
LONGEST_WORD_BYTES = 128 * 1024 - 1
"""Linux starts no program with a longer argument or variable."""
MOST_ENVIRONMENT_BYTES = 2**20
MOST_DEPENDENCIES = 10_000
MOST_CONSTRAINTS = 1000


def check_bounds(request: JobRequest) -> None:
    words = (request.command,) if isinstance(request.command, str) else request.command
    variables = [_bytes(f"{name}={value}") for name, value in request.env.items()]
    for what, size, most, unit in (
        ("name", len(request.name or ""), LONGEST_NAME, "characters"),
        ("role", len(request.role or ""), LONGEST_NAME, "characters"),
        ("partition", len(request.partition or ""), LONGEST_NAME, "characters"),
        ("comment", len(request.comment or ""), LONGEST_COMMENT, "characters"),
        ("workdir", len(request.workdir or ""), LONGEST_PATH, "characters"),
        ("command's longest word", max(map(_bytes, words), default=0), LONGEST_WORD_BYTES, "bytes"),
        ("longest variable", max(variables, default=0), LONGEST_WORD_BYTES, "bytes"),
        ("environment", sum(variables), MOST_ENVIRONMENT_BYTES, "bytes"),
        ("list of dependencies", len(request.after), MOST_DEPENDENCIES, "jobs"),
        ("list of constraints", len(request.constraints), MOST_CONSTRAINTS, "entries"),
    ):
        if size > most:
            raise InputError(f"The {what} has {size:,} {unit}. The most is {most:,}.")
    if request.image and request.deps:
        raise InputError(
            "A job has `deps` or an `image`, not both. Put the packages in the image. "
            "If one comes from .workbench.yaml, give it an empty value, as in --deps ''."
        )
    if request.image and request.script is not None and (request.nodes or 1) > 1:
        raise InputError("A batch script's srun cannot leave its container. Use --nodes with a command, or one node.")
    if request.grid or request.params:
        request.check_sweep(request.array.ranges if request.array else ())


def check_secrets(request: JobRequest, given: dict[str, str]) -> dict[str, str]:
    """Return the values of the request's secrets."""
    for name in request.secret:
        if name not in given:
            raise InputError(
                f"The secret {name} is not set. Export it in this shell: a job's own is erased at its end."
            )
        if "\0" in given[name]:
            raise InputError(f"The secret {name} holds a NUL character, which no program can be given.")
    values = {name: given[name] for name in request.secret}
    if values:
        check_bounds(JobRequest(command=(), env=request.env | values))
    return values


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
