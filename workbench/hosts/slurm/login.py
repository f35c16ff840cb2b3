"""The calls that the runner on a login node answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from workbench.hosts.slurm import commands
from workbench.hosts.slurm.handover import Handover, stored_form, without_moved
from workbench.model.errors import Refused
from workbench.runner.frames import Message
from workbench.runner.messages import Launch, Outcome

COMMAND_S = 90.0
SUBMISSION_S = 2.0
"""An sbatch that takes longer goes on by itself, and is asked after again."""

End = tuple[str, str | None]
"""A cause and its detail."""


class Login:
    def __init__(self, call: Callable[[Message, float], Awaitable[tuple[Any, bytes]]]) -> None:
        self._call = call
        self.known_limits: commands.Limits | None = None

    async def limits(self) -> commands.Limits | None:
        """None while Slurm cannot be asked."""
        if self.known_limits is None:
            try:
                outcome = await self.run(commands.CONFIGURATION)
            except Refused:  # A site may keep scontrol from its users.
                outcome = {"out": "", "err": "", "status": 127}
            self.known_limits = None if commands.is_outage(outcome) else commands.parse_limits(outcome["out"])
        return self.known_limits

    async def hand_over(self, launches: list[Launch], limits: commands.Limits) -> Handover:
        return await self._store(launches[0]["key"], stored_form(launches, limits))

    async def split_off(self, handover: Handover, keys: list[str]) -> Handover:
        """Some tasks of an array that Slurm does not have, and never its first, which it is named after."""
        attempts = {handover.places[key]: handover.stored["attempts"][handover.places[key]] for key in keys}
        part = await self._store(keys[0], handover.stored | {"attempts": attempts})
        without_moved([part, handover])
        return part

    async def _store(self, name: str, stored: Message) -> Handover:
        return Handover.from_stored(name, stored, await self._ask("hand_over", name=name, handover=stored))

    async def begun(self, keys: list[str]) -> list[str]:
        """Those that were handed over at some time, even if their files are gone."""
        found: list[str] = await self._ask("begun", keys=keys)
        return found

    async def handovers(self, keys: list[str]) -> list[Handover]:
        found = await self._ask("handovers", keys=keys)
        return without_moved([Handover.from_stored(each["name"], each["handover"], each["where"]) for each in found])

    async def records(self, keys: list[str]) -> list[dict[str, Any]]:
        """Reports, each with the `node` that it ran on."""
        return list(await self._ask("records", keys=keys))

    async def settle(self, ends: Mapping[str, End], *, even_if_claimed: bool = False) -> list[str]:
        """Record these ends. Return the keys whose ends the disk would not take."""
        return list(await self._ask("settle", ends=ends, even_if_claimed=even_if_claimed))

    async def last_words(self, names: list[str]) -> list[str]:
        """The ends of these output files of Slurm's, which hold nothing of the task's own."""
        return list(await self._ask("last_words", names=names))

    async def run(self, words: list[str]) -> Outcome:
        environment = {"env": commands.PLAIN_ANSWERS, "without": commands.USERS_DEFAULTS}
        outcome: Outcome = await self._ask("run", words=words, wait_s=COMMAND_S, **environment)
        return outcome

    async def run_once(self, name: str, words: list[str] | None, text: str) -> Outcome | Literal["running"] | None:
        """Without `words` it only hears how the run of this name went, which is None if there was none."""
        outcome: Outcome | Literal["running"] | None = await self._ask(
            "run_once", name=name, words=words, input=text, without=commands.USERS_DEFAULTS, wait_s=SUBMISSION_S
        )
        return outcome

    async def _ask(self, op: str, **arguments: object) -> Any:
        return (await self._call({"op": op, **arguments}, 2 * COMMAND_S))[0]
