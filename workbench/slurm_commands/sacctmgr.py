"""`sacctmgr`, to read only. An account is a role."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.protocol import slurm
from workbench.slurm_commands import columns
from workbench.slurm_commands.invocation import Invocation

_OPTIONS = "i:immediate n:noheader p:parsable P:parsable2 Q:quiet r:readonly s:associations"
_FORMATS = {
    "users": "User,DefaultAccount,AdminLevel",
    "associations": "Cluster,Account,User,Partition,QOS",
    "accounts": "Account",
    "clusters": "Cluster,ControlHost",
    "qos": "Name,Priority,MaxWall",
}
_HEADERS = {"defaultaccount": "DefAcct", "adminlevel": "Admin", "defaultqos": "DefQOS"}


class Entry(NamedTuple):
    user: str = ""
    account: str = ""
    qos: str = "normal"


def sacctmgr(run: Invocation, words: Sequence[str]) -> int:
    options, rest = run.read_options(words, _OPTIONS)
    if not rest or rest[0].lower() not in ("list", "show"):
        raise run.error(
            f"{rest[0] if rest else 'this'} is not offered, only list and show. Accounts are the cluster file's roles"
        )
    named = rest[1].lower() if len(rest) > 1 else "?"
    if (entity := next((each for each in _FORMATS if each.startswith(named)), None)) is None:
        raise run.error(f"{named} cannot be listed. These can: {', '.join(_FORMATS)}")
    conditions, has_accounts = _read_conditions(run, rest[2:], entity)
    has_accounts = has_accounts or "associations" in options or entity in ("associations", "accounts")
    site = run.call(slurm.SlurmCluster(conditions.get("user", [])))
    entries = [
        Entry(user, account)
        for user in conditions.get("user") or [site.user]
        for account in site.roles[user][: None if has_accounts else 1]
        if account in conditions.get("account", [account]) and site.name in conditions.get("cluster", [site.name])
    ]
    if entity in ("qos", "clusters"):
        names = dict.fromkeys(["normal", *(each.qos for each in site.partitions if each.qos and entity == "qos")])
        entries = [Entry(qos=name) for name in names if name in conditions.get("qos", [name])]
    report: columns.Report[Entry] = {
        "Account": (10, lambda each: each.account * has_accounts),
        "Admin": (9, lambda each: "Administrator" if each.user in site.admins else "None"),
        "Cluster": (10, lambda _: site.name),
        "ControlHost": (15, lambda _: site.controller_host),
        "Def Acct": (10, lambda each: next(iter(site.roles.get(each.user, ())), "")),
        "Name": (
            10,
            lambda each: {"qos": each.qos, "users": each.user, "clusters": site.name}.get(entity, each.account),
        ),
        "Priority": (10, lambda _: 0),
        "QOS": (20, lambda each: each.qos),
        "User": (10, lambda each: each.user),
        **dict.fromkeys(("Def QOS", "MaxJobs", "MaxSubmit", "Partition"), (10, lambda _: "")),
        "MaxWall": (11, lambda _: ""),
    }
    wanted = conditions.get("format") or (_FORMATS[entity] + ",Account" * (has_accounts and entity == "users")).split(
        ","
    )
    wanted = [
        _HEADERS.get(name.lower(), name) + mark + width
        for name, mark, width in (each.partition("%") for each in wanted)
    ]
    columns.print_report(run, options, wanted, report, entries)
    return 0


def _read_conditions(run: Invocation, words: Sequence[str], entity: str) -> tuple[dict[str, list[str]], bool]:
    conditions: dict[str, list[str]] = {}
    for word in words:
        if word.lower() not in ("where", "withassoc"):
            key, _, value = word.rpartition("=")
            key = entity if key.lower() in ("", "name", "names") else key.lower()
            known = next(
                (each for each in ("user", "account", "cluster", "qos", "format") if each[:3] == key[:3]), None
            )
            if known is None:
                raise run.error(f"Unknown condition: {word}")
            conditions.setdefault(known, []).extend(value.split(","))
    return conditions, "withassoc" in map(str.lower, words)
