"""The cluster file's `idle_gpus` and `history`, and the limits that can be turned off."""

from collections.abc import Callable

from workbench.formats.text.located_values import Node, Reader, positive
from workbench.model.cluster import IdleGpus


def is_off(node: Node) -> bool:
    return isinstance(node.value, str) and node.text().strip().lower() in ("off", "false", "no", "never")


def or_off(reader: Callable[[Node], float]) -> Reader:
    """A positive amount, or None for `off`."""
    return lambda node: None if is_off(node) else positive(reader)(node)


def read_history(node: Node) -> int | None:
    history_s: int | None = or_off(Node.duration)(node)
    if history_s is not None and history_s < 24 * 3600:  # 12m is no year, and what is dropped is gone.
        raise node.error("records are kept for at least 1d. Give days, such as 365d, or `off`.")
    return history_s


def read_idle_gpus(node: Node) -> IdleGpus:
    if is_off(node):
        return IdleGpus(warn_after_s=None)
    stated = node.read({key: (f"{key}_s", or_off(Node.duration)) for key in ("warn_after", "stop_after")})
    if stated.get("stop_after_s") and "warn_after_s" not in stated:
        stated["warn_after_s"] = min(IdleGpus().warn_after_s or 0, max(1, stated["stop_after_s"] // 2))
    rules = IdleGpus(**stated)
    if rules.stop_after_s is not None and (rules.warn_after_s is None or rules.warn_after_s > rules.stop_after_s):
        raise node.error("nothing is stopped without a warning. Give a `warn_after` that is shorter than `stop_after`.")
    return rules
