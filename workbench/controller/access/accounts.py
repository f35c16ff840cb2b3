"""What the system's accounts say of a shared lab. It may ask a directory server, so call it in a thread."""

import grp
import pwd

from workbench.model.cluster import Cluster


def in_group(group: str) -> set[str]:
    try:
        found = grp.getgrnam(group)
    except KeyError:
        return set()
    return {*found.gr_mem, *(each.pw_name for each in pwd.getpwall() if each.pw_gid == found.gr_gid)}


def exists(user: str) -> bool:
    try:
        pwd.getpwnam(user)
    except (KeyError, ValueError):
        return False
    return True


def unknown_names(cluster: Cluster) -> list[str]:
    """A warning for each name in the cluster file that nobody has."""
    if (access := cluster.access) is None:
        return []
    lists = {"access.admins": access.admins} | {f"roles.{x}.members": role.members for x, role in cluster.roles.items()}
    warnings = [
        f"`{key}` names {user}, who has no account on this machine. Correct it, and run `workbench reload`."
        for key, users in lists.items()
        for user in users or ()
        if not exists(user)
    ]
    try:
        grp.getgrnam(access.group)
    except KeyError:
        warnings.append(f"`access.group` names {access.group}, but this machine has no such group.")
    return warnings
