"""How jobs are reported to the terminal: sentences and exit statuses."""

from workbench.protocol import views

TIMED_OUT = 124
_VERBS = {"timed_out": "timed out", "cancelled": "was cancelled", "failed": "failed", "succeeded": "succeeded"}


def standing(job: int | None, state: str, reason: str | None, detail: str = "") -> str:
    """Such as `Job 4 failed: exit 3.` A reason that starts with the state goes on from it: `is waiting for memory`."""
    reason = (reason or "").rstrip(".")
    if reason == state or reason.startswith(f"{state} "):
        rest = reason.removeprefix(state)
    elif state == "running" and reason.startswith("waiting "):
        rest = f", and its other tasks are {reason}"
    else:
        rest = f": {reason}" if reason else ""
    return f"Job {job} {_VERBS.get(state, f'is {state}')}{rest}{f' ({detail})' if detail else ''}."


def exit_code(ended: views.Job) -> int:
    """What a command that stood in for the job exits with."""
    return TIMED_OUT if ended.state == "timed_out" else ended.exit_code or int(ended.state != "succeeded")
