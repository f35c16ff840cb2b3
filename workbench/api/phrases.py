"""Sentences about jobs, for the terminal."""

_VERBS = {"timed_out": "timed out", "cancelled": "was cancelled", "failed": "failed", "succeeded": "succeeded"}


def standing(job: int | None, state: str, reason: str | None, detail: str = "") -> str:
    """Such as `Job 4 failed: exit 3.` A reason that starts with the state goes on from it: `is waiting for memory`."""
    reason = (reason or "").rstrip(".")
    if reason == state or reason.startswith(f"{state} "):
        rest = reason.removeprefix(state)
    else:
        rest = f": {reason}" if reason else ""
    return f"Job {job} {_VERBS.get(state, f'is {state}')}{rest}{f' ({detail})' if detail else ''}."
