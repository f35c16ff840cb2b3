"""The cluster file's `access` section."""

import os
from collections.abc import Sequence

from workbench.formats.accounts import user_name
from workbench.formats.cluster.hosts import check_user, read_gpus
from workbench.formats.cluster.upkeep import or_off
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.formats.text.sanitize import quoted
from workbench.model.cluster import MAX_SOCKET_PATH_BYTES, Access, Amounts, HostConfig

_AMOUNT_KEYS: dict[str, tuple[str, Reader]] = {
    "cpus": ("cpus_milli", Node.cpus),
    "mem": ("mem_mb", Node.size),
    "gpus": ("gpus_milli", read_gpus),
}


def read_users(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.parse(check_user) for each in node.one_or_more()))


def read_access(node: Node, path: str, name: str, hosts: Sequence[HostConfig]) -> Access:
    stated = node.read(
        {
            "group": ("group", lambda each: each.parse(check_user)),
            "owner": ("owner", lambda each: each.parse(check_user)),
            "admins": ("admins", read_users),
            "run_as": ("run_as", lambda each: each.choice("submitter", "controller")),
            "socket": ("socket", _read_socket),
            "max_booking": ("max_booking_s", positive(Node.duration)),
            "max_services": ("max_services", _read_service_limit),
            "booking_horizon": ("booking_horizon_s", or_off(Node.duration)),
            "max_booked": ("max_booked_s", or_off(Node.duration)),
            "max_waiting": ("max_waiting", or_off(lambda each: each.integer(1, 10**9))),
            "max_staged": ("max_staged_mb", or_off(Node.size)),
        }
    )
    if "group" not in stated or "run_as" not in stated:
        raise node.error("`access` needs `group` and `run_as`, as in `access: {group: lab, run_as: submitter}`.")
    if stated["run_as"] == "submitter" and (local := [host.name for host in hosts if host.transport == "local"]):
        raise node.error(
            f"`run_as: submitter` logs in to each host, and {quoted(local[0])} is `local`. Reach it by ssh instead."
        )
    socket = stated.setdefault("socket", f"/tmp/workbench-{stated['group']}-{name}/controller.sock")
    if len(os.fsencode(socket)) > MAX_SOCKET_PATH_BYTES:
        raise node.error(f"a socket's path has at most {MAX_SOCKET_PATH_BYTES} bytes. Give a shorter `socket`.")
    if "owner" not in stated:
        uid = os.stat(path).st_uid if os.path.exists(path) else os.getuid()
        stated |= {"owner": user_name(uid), "is_owner_stated": False}
    return Access(**stated)


def _read_socket(node: Node) -> str:
    if node.text().strip().partition("/")[0] == "~":
        raise node.error("`~` is another folder for each member. Give a full path.")
    return node.path()


def _read_service_limit(node: Node) -> Amounts:
    usual = Access(group="", owner="", socket="").max_services
    return Amounts(**{name: getattr(usual, name) for name in Amounts.__struct_fields__} | node.read(_AMOUNT_KEYS))
