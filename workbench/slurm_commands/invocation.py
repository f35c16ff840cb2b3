"""One run of a command: who makes the calls, where its text goes, and how its options are read."""

import getopt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TextIO, TypeVar

from workbench.formats.text import hostnames
from workbench.formats.text.sanitize import plain
from workbench.protocol import slurm
from workbench.protocol.calls import Call

R = TypeVar("R")

VERSION = "22.05.8"
"""Of the Slurm whose behaviour the commands follow."""


class Calling(Protocol):
    def __call__(self, call: Call[R], /) -> R: ...


class Failure(Exception):
    """The command ends with these lines on standard error."""

    def __init__(self, *lines: str, status: int = 1) -> None:
        super().__init__(*lines)
        self.status = status


class Options(dict[str, str]):
    """By long name. A switch has an empty value, and the values of a repeated list are joined."""

    def items_of(self, name: str) -> list[str]:
        return [each.strip() for each in self.get(name, "").split(",") if each.strip()]


@dataclass
class Invocation:
    name: str
    call: Calling
    env: Mapping[str, str]
    out: TextIO
    err: TextIO
    own_task: tuple[int, int] | None = None
    """The job and index that it runs in."""

    @cached_property
    def site(self) -> slurm.SlurmSite:
        return self.call(slurm.SlurmCluster())

    def print(self, *lines: str) -> None:
        self.out.write("".join(f"{line}\n" for line in lines))

    def warn(self, *lines: str) -> None:
        self.err.write("".join(f"{plain(line)}\n" for line in lines))

    def error(self, problem: str, status: int = 1) -> Failure:
        return Failure(f"{self.name}: error: {problem}", status=status)

    def read_options(self, words: Sequence[str], table: str, variables: str = "") -> tuple[Options, list[str]]:
        """`table` has words like `j:jobs+`, where = takes a value and + a list. `variables` has `SQUEUE_SORT:sort`."""
        entries = re.findall(r"(?:(\w):)?([\w-]+)([=+]?)", f"{table} help usage V:version")
        names = {f"-{letter}": name for letter, name, _ in entries if letter}
        lists = {name for _, name, takes in entries if takes == "+"}
        letters = "".join(letter + ":" * bool(takes) for letter, _, takes in entries if letter)
        # For each word that it reads, getopt copies all the others, and thousands of ids may follow the options.
        end = max((place + 2 for place, word in enumerate(words) if word.startswith("-")), default=0)
        try:
            pairs, rest = getopt.gnu_getopt([*words[:end]], letters, list({n + "=" * bool(t) for _, n, t in entries}))
        except getopt.GetoptError as error:
            hint = [f'Try "{self.name} --help" for more information'] * (self.name != "sacct")
            raise Failure(f"{self.name}: {_as_getopt_says(error)}", *hint) from None
        options = Options()
        for written, value in pairs:
            name = names.get(written, written[2:])
            options[name] = f"{options[name]},{value}" if name in lists and name in options else value
        for variable, name in re.findall(r"(\w+):(\S+)", variables):
            if self.env.get(variable):
                options.setdefault(name, self.env[variable])
        if "version" in options:
            self.print(f"slurm {VERSION}")
            raise Failure(status=0)
        if "help" in options or "usage" in options:
            self.print(f"Usage: {self.name} [OPTIONS]. As in Slurm {VERSION}, with these options:")
            for letter, name, takes in entries:
                self.print(
                    f"  {f'-{letter},' if letter else '':3} --{name}" + {"=": "=VALUE", "+": "=LIST", "": ""}[takes]
                )
            raise Failure(status=0)
        self._check_clusters(options.items_of("clusters"))
        return options, [*rest, *words[end:]]

    def _check_clusters(self, names: list[str]) -> None:
        for name in names:
            if name not in ("all", "-1") and name != self.site.name:
                raise self.error(f"No cluster '{name}' known by database.")

    def users(self, options: Options, name: str = "user") -> frozenset[str]:
        """From names, uids and `--me`."""
        from workbench.formats.accounts import user_name

        named = (user_name(int(each)) if re.fullmatch("[0-9]{1,9}", each) else each for each in options.items_of(name))
        return frozenset([self.site.user] if "me" in options else named)

    def hosts(self, options: Options, name: str = "nodelist") -> frozenset[str]:
        return frozenset(self.own_names(options[name]) if options.get(name) else ())

    def own_names(self, text: str) -> list[str]:
        """The hosts of a list. A job's node list may have addresses for them."""
        listed = self.env.get("SLURM_JOB_NODELIST", "") if self.own_task else ""
        names = (self.env.get("WORKBENCH_HOSTS") or self.env.get("WORKBENCH_HOST", "")).split(",")
        by_listed = dict(zip(hostnames.expand(listed), names, strict=False)) if listed else {}
        return [name if name in names else by_listed.get(name, name) for name in hostnames.expand(text)]


def _as_getopt_says(error: getopt.GetoptError) -> str:
    is_long = f"--{error.opt}" in error.msg
    if "requires" in error.msg:
        return (
            f"option '--{error.opt}' requires an argument"
            if is_long
            else f"option requires an argument -- '{error.opt}'"
        )
    if "must not" in error.msg:
        return f"option '--{error.opt}' doesn't allow an argument"
    if "unique" in error.msg:
        return f"option '--{error.opt}' is ambiguous"
    return f"unrecognized option '--{error.opt}'" if is_long else f"invalid option -- '{error.opt}'"
