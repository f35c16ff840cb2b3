"""The controller's end of a worker: start it, give each call a deadline, and replace it after a fault."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from workbench.policy import messages
from workbench.policy.messages import Call, Load, Outcome, Record, Script, Table
from workbench.policy.processes import kill_session

DEADLINE_S = 2.0
START_S = 30.0
"""For Python to start on a busy machine, which is not the script's fault."""
LONGEST_LINE = 16 * 2**20
OUTPUT_PAUSE_S = 0.02
OUTPUT_LINES = 50

Log = Callable[[str, str], None]
"""Called with a level and a message."""
Tables = Callable[[Table], dict[str, Record]]

_decode = msgspec.json.Decoder(messages.Report).decode


class WorkerProcess:
    """One Lua state. Make one call at a time."""

    def __init__(self, script: Script, cluster_name: str, log: Log = lambda level, message: None) -> None:
        self.script = script
        self._cluster_name = cluster_name
        self._log = log
        self._process: asyncio.subprocess.Process | None = None
        self._output: asyncio.Task[None] | None = None
        self._line: int | None = None

    async def load(self, tables: Tables) -> Outcome:
        """Start afresh. After a success, `script` includes the modules that it required."""
        await self.close()
        try:
            await self._start()
        except (OSError, TimeoutError) as error:
            await self.close()
            return Outcome(error=f"its process did not start ({error or 'no answer'})", fatal=True)
        outcome = await self._exchange(Load(self.script, self._cluster_name), tables)
        if outcome.error is None:
            self.script = msgspec.structs.replace(self.script, modules=outcome.modules)
        else:
            await self.close()
        return outcome

    async def call(self, call: Call, tables: Tables) -> Outcome:
        is_running = self._process is not None and self._process.returncode is None
        if not is_running and (loaded := await self.load(tables)).error is not None:
            return msgspec.structs.replace(loaded, fatal=True)
        return await self._exchange(call, tables)

    async def close(self) -> None:
        process, self._process = self._process, None
        if self._output is not None:
            self._output.cancel()
        if process is not None:
            assert process.stdin is not None
            process.stdin.close()  # The worker ends itself at this, should we be cancelled below.
            await asyncio.to_thread(kill_session, process.pid)

    async def _start(self) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "workbench.policy.worker"),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
            limit=LONGEST_LINE,
        )
        assert process.stdout is not None and process.stderr is not None
        if not await asyncio.wait_for(process.stdout.readline(), START_S):
            raise OSError((await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2])
        self._output = asyncio.create_task(self._log_output(process.stderr))

    async def _log_output(self, stream: asyncio.StreamReader) -> None:
        while piece := await stream.read(2**20):
            for line in piece[-(2**16) :].decode(errors="replace").splitlines()[-OUTPUT_LINES:]:
                self._log("output", line)
            await asyncio.sleep(OUTPUT_PAUSE_S)  # A script that floods its output must not hold up the loop.

    async def _exchange(self, order: Load | Call, tables: Tables) -> Outcome:
        self._line, outcome = None, None
        try:
            async with asyncio.timeout(DEADLINE_S):
                outcome = await self._converse(order, tables)
        except TimeoutError:
            outcome = self._fault(f"it did not finish within {DEADLINE_S:g} seconds")
        except (ValueError, msgspec.DecodeError):
            outcome = self._fault("its answer was too large, or garbled")
        finally:
            if outcome is None or outcome.fatal:
                await self.close()
        return outcome

    async def _converse(self, order: Load | Call, tables: Tables) -> Outcome:
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        process.stdin.write(msgspec.json.encode(order) + b"\n")
        while line := await process.stdout.readline():
            match report := _decode(line):
                case messages.Logged():
                    self._log(report.level, report.message)
                case messages.Reached():
                    self._line = report.line
                case messages.Wanted():
                    process.stdin.write(msgspec.json.encode(messages.Rows(tables(report.table))) + b"\n")
                case _:
                    return report
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # Its children may hold the pipes that `wait` waits for.
        return self._fault(f"its process ended with status {await process.wait()}")

    def _fault(self, cause: str) -> Outcome:
        place = self.script.name if self._line is None else f"{self.script.name}:{self._line}"
        return Outcome(error=f"{place}: {cause}", line=self._line, fatal=True)
