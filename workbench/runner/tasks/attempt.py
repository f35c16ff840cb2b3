"""One attempt, from its record to the end of its last process, as its supervisor sees it."""

from __future__ import annotations

import math
import os
import shutil
import signal
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Callable, Generator

from .. import journal, limits, processes
from ..batch import kept_files, script
from ..batch.mirror import Mirror
from ..files.preparations import UNFIT, Holds, PreparationFailed, Steps
from ..files.staged import StagedFiles
from ..frames import Message
from ..messages import Launch, TaskSample
from ..records import Folder, Record, ending, explain, folder_fault
from ..services.rotation import RotatingLog
from ..spawn import (
    CannotRun,
    choose_workdir,
    missing_module_hint,
    missing_program_hint,
    own_environment,
    program_was_missing,
    spawn,
    with_home_environment,
)
from ..streams import entering, ports
from .meter import Meter
from .metrics import MetricsFile

if TYPE_CHECKING:
    from ..containers.container import Container

_MEMORY_CHECK_S = 0.25
_MEMORY_GRACE_S = 2.0  # A task that is eating the host's memory gets little time to go on.
_DEFAULT_GRACE_S = 10.0
_DELETION_S = 0.25
_FLUSH_AFTER_S = 0.25
_START_REPORT_S = 0.025
"""A task that ends sooner is reported once, not twice, which spares the controller a commit."""


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


class Attempt:
    """Every descendant of this process belongs to the attempt, since a supervisor runs one at a time."""

    _can_ask_for_content = True

    def __init__(self, launch: Launch, folder: Folder, login_env: dict[str, str], tell: Callable[[], None]) -> None:
        self.record: Record = {"key": launch["key"], "state": "starting", "can_be_entered": True}
        self.recorded = True
        """False if the disk would not take the end."""
        self._launch = with_home_environment(launch, login_env)
        self._folder = folder
        self._login_env = login_env
        self._send_updates = tell
        self._grace_s = launch.get("grace_s", _DEFAULT_GRACE_S)
        self._limit_s = launch.get("time_s")
        self._preparing: Generator[float | None, None, None] | None = None
        self._pause_s = 0.0
        self._holds = Holds(folder)
        self._staged: StagedFiles | None = None
        self._container: Container | None = None
        self._port_claim = ExitStack()
        self._pid: int | None = None
        self._exit_code: int | None = None
        self._signalled = self._is_flushed = False
        self._cause: str | None = None
        self._detail: str | None = None
        self._used_s = 0.0
        self._running_since: float | None = None
        self._terminated = False
        self._tell_at = self._flush_at = self._check_memory_at = self._terminate_at = self._kill_at = math.inf
        self._freeze_at = math.inf
        self._kill_pause_s = self._freeze_pause_s = 0.02
        self._mirror: Mirror | None = None
        self._meter: Meter | None = None
        self._metrics: MetricsFile | None = None
        self.unsent_sample: TaskSample | None = None
        self._logs: list[RotatingLog] = []
        self._warning = launch.get("batch", {}).get("warning")

    @property
    def ended(self) -> bool:
        return bool(self.record["state"] == "ended")

    def begin(self, owner: Record) -> bool:
        """Claim the attempt and start it. False means that it has another owner."""
        record, manifest = self.record, self._launch.get("manifest")
        try:
            place = self._folder.attempt(record["key"], "sandbox")
            record.update(owner, sandbox=place, workdir=choose_workdir(self._launch, place), claimed=time.time())
            if manifest:
                self._staged = StagedFiles(self._folder, record["key"], manifest, int(time.time()))
                record.update(manifest=manifest, staged_mtime=self._staged.mtime)
            if "image" in self._launch:
                from ..containers.container import Container

                self._container = Container(self._launch, record, self._folder, self._login_env)
            if "checks" in self._launch:
                record["checks"] = self._launch["checks"]
                record["check_env"] = own_environment(self._launch, record, self._folder) if record["checks"] else {}
            try:
                self._folder.claim(record)
            except FileExistsError:
                self._staged = None
                return False
            if "journal" in self._launch:
                journal.note_begun(self._folder.root, self._launch["journal"], record["key"])
            if not self._launch.get("is_one_of_many"):
                self._flush()
            os.mkdir(place)
        except OSError as error:
            self._end("launch_failed", f"cannot write to the host's folder: {explain(error)}", folder_fault(error))
            return True
        self._preparing = self._unless_deleted(self._prepare())
        self.advance()
        return True

    def _prepare(self) -> Generator[float | None, None, None]:
        """All that comes before the command. It goes on while suspended, since other tasks may be waiting for it."""
        record, ask = self.record, self._ask_for_content if self._can_ask_for_content else None
        if self._staged:
            yield from self._staged.fill(self._holds, ask)
            if self._staged.data:
                record["data"] = self._staged.data
        yield from kept_files.restore(self._folder, self._launch.get("files_of", []), record["sandbox"])
        if "deps" in self._launch or self._container:
            from ..environments.build import with_environment
            from ..tools import Workshop

            shop = Workshop(self._folder, record, self._holds, ask, self._tell)
            if self._container:
                yield from self._container.prepare(shop)
            else:
                self._launch = yield from with_environment(shop, self._launch, self._login_env)
        while record["state"] == "suspended":
            yield math.inf

    def _unless_deleted(self, steps: Steps) -> Generator[float | None, None, None]:
        """A tool whose files are taken from under it fails as if the job were at fault."""
        try:
            yield from steps
        except (PreparationFailed, OSError):
            yield _DELETION_S  # One that is under way may not yet have reached the files that show it.
            raise
        if self._was_deleted():
            raise PreparationFailed

    def _was_deleted(self) -> bool:
        return self._holds.were_deleted() or not os.path.exists(self._folder.attempt(self.record["key"], "record"))

    def _end_unprepared(self, detail: str, fault: str | None = None) -> None:
        if self._was_deleted():
            detail, fault = "its files on the host were deleted while they were being prepared", "deleted"
        self._end("launch_failed", detail, fault)

    def _ask_for_content(self, manifest: str) -> Steps:
        self.record["lacks"] = manifest
        self._tell()
        while "lacks" in self.record:
            yield math.inf

    def wait_s(self) -> float:
        """How long until `advance` has something to do, unless a child exits first."""
        if self._preparing:
            return self._pause_s
        timers = self._tell_at, self._flush_at, self._check_memory_at, self._terminate_at, self._kill_at
        sample_at = min(
            self._meter.next_at if self._meter else math.inf, self._metrics.look_at if self._metrics else math.inf
        )
        return max(0.0, min(self._limit_at(), self._warn_at(), self._freeze_at, sample_at, *timers) - time.monotonic())

    def advance(self) -> None:
        if self._preparing:
            self._step(self._preparing)
        elif not self.ended and self._reap():
            self._enforce(time.monotonic())

    def obey(self, order: Message) -> None:
        if self.ended or (self._pid and not self._reap()):
            return
        kind = order["op"]
        if kind == "limit":
            self._limit_s = order["time_s"]
        elif kind == "resent":
            if self.record.pop("lacks", None) and order["failure"]:
                self._end_unprepared(order["failure"])
            else:
                self._tell()
        elif kind == "signal":
            self._pass_signal(order["signal"], order["to"])
        elif kind in ("stop", "checkpoint") and self._preparing:
            self._end("stopped" if kind == "stop" else "checkpointed")
        elif kind == "stop":
            if not self._terminated:
                self._cause = "stopped"
            self._terminate(order["grace_s"])
        elif self._cause:
            return  # It is on its way out.
        elif kind == "enter":
            if self._pid and self.record["state"] == "running":
                entering.enter(order, self._launch, self.record, self._folder, self._login_env, self._pid)
        elif kind == "checkpoint":
            self._checkpoint(order["wait_s"], order["grace_s"])
        elif kind == "suspend":
            self._suspend()
            self._tell()
        elif kind == "resume":
            self._resume()
            self._tell()

    def _pass_signal(self, number: int, to: str) -> None:
        """A task that is no batch script is its own step."""
        if not self._pid or self._exit_code is not None:
            return
        is_script = bool(self._launch.get("batch", {}).get("script"))
        steps = script.running_sruns(self._folder, self.record["key"]) if is_script and to != "script" else []
        if to == "all":  # srun passes it on to its copies, on other hosts too.
            others = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and _group_of(int(pid)) == self._pid]
            inside = [each.pid for each in processes.of_the_task()] if self._container else None
            processes.send({*others, *steps} if inside is None else inside, number)
        else:
            processes.send(steps if is_script and to == "steps" else self._main(), number)

    def _main(self) -> list[int]:
        """The command's own process. Not every container runtime passes every signal on."""
        if self._container is None:
            return [self._pid] if self._pid else []
        return [
            each.pid for each in sorted(processes.of_the_task(), key=lambda each: (each.started_ticks, each.pid))[:1]
        ]

    def _step(self, steps: Generator[float | None, None, None]) -> None:
        try:
            self._pause_s = next(steps) or 0.0
        except StopIteration:
            self._preparing = None
            self._spawn()
        except PreparationFailed as failure:
            text = str(failure)
            self._end_unprepared(text.lstrip(UNFIT), "unfit" if text.startswith(UNFIT) else "preparation")
        except (OSError, ValueError, KeyError, TypeError) as error:
            shutil.rmtree(self.record["sandbox"], ignore_errors=True)  # Half a copy would only take others' room.
            self._end_unprepared(f"cannot stage the task's files: {explain(error)}")

    def _spawn(self) -> None:
        self.record["started"] = time.time()
        contain = self._container.around if self._container else None
        try:
            if self._launch.get("wants_port"):
                self.record["port"] = self._port_claim.enter_context(ports.reserved())
            if "batch" in self._launch and os.path.isdir(self.record["workdir"]):
                with limits.passing_on(self._launch["batch"].get("umask"), {}):
                    self._mirror = Mirror(self._launch["batch"], self.record, self._folder)
            launch = script.prepare(self._launch, self.record, self._folder, self._login_env, contain)
            if self._container:
                self._launch = launch
                processes.find_the_task_with(self._container.own_processes)
            for stream in ("stdout", "stderr") if "checks" in launch else ():
                self._logs.append(RotatingLog(self._folder.attempt(launch["key"], stream)))
            self._pid = spawn(launch, self.record, self._folder, self._login_env, [log.inlet for log in self._logs])
        except CannotRun as failure:
            self._exit_code = failure.exit_code
            self._end("exited", str(failure), "program")
        except (OSError, ValueError) as error:
            self.record["started"] = None
            self._end("launch_failed", explain(error))
        else:
            self._running_since, self._meter = time.monotonic(), Meter()
            self._metrics = MetricsFile(self._folder.attempt(launch["key"], "metrics"))
            if self._launch.get("mem_mb"):
                self._check_memory_at = self._running_since + _MEMORY_CHECK_S
            self.record["state"] = "running"
            self._tell_at = self._running_since + _START_REPORT_S
            self._flush_at = math.inf if self._is_flushed else self._running_since + _FLUSH_AFTER_S

    def _flush(self) -> None:
        self._is_flushed = True
        self._folder.flush(self.record["key"])

    def _tell(self) -> None:
        self._tell_at = math.inf
        self._send_updates()

    def _reap(self) -> bool:
        """Collect the children that have exited, and say whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                never_ran = self._exit_code == 127 and program_was_missing(
                    self._launch, self.record, self._folder, self._login_env
                )
                self._end(self._cause or "exited", self._detail, "program" if never_ran else None)
                return False
            if pid == 0:
                break
            if self._meter:
                self._meter.note_reaped(usage)
            if pid == self._pid and self._exit_code is None:
                self._signalled = os.WIFSIGNALED(status)
                self._exit_code = 128 + os.WTERMSIG(status) if self._signalled else os.WEXITSTATUS(status)
                if self._exit_code == 127 and self._detail is None:
                    self._detail = missing_program_hint(self._launch, self._login_env)
        if self._exit_code is not None and not self._terminated:
            self._cause = self._cause or "exited"
            self._terminate(self._grace_s)
        return True

    def _limit_at(self) -> float:
        if self._cause or self._limit_s is None or self._running_since is None:
            return math.inf
        lead_s = 0 if self._launch.get("hold") else min(self._launch.get("checkpoint_s", 0), self._limit_s / 10)
        return self._running_since + self._limit_s - lead_s - self._used_s

    def _warn_at(self) -> float:
        return self._limit_at() - self._warning["before_s"] if self._warning else math.inf

    def _enforce(self, now: float) -> None:
        if now >= self._tell_at:
            self._tell()
        if now >= self._flush_at:
            self._flush_at = math.inf
            self._flush()
        if self._warning and self._pid and now >= self._warn_at():
            warning, self._warning = self._warning, None
            pids = self._main() if warning["to_script"] else script.running_sruns(self._folder, self.record["key"])
            processes.send(pids, warning["signal"])
        if now >= self._limit_at():
            self._reach_limit(now)
        if now >= self._terminate_at:
            self._terminate(self._grace_s)
        if now >= self._freeze_at:
            self._freeze()
        if now >= self._check_memory_at:
            self._check_memory(now)
        if self._meter and now >= self._meter.next_at:
            self.unsent_sample = self._meter.sample(self.record["key"])
        if self._metrics and now >= self._metrics.look_at and (summary := self._metrics.look()):
            self.record["metrics"] = summary
            self._tell()
        if now >= self._kill_at:
            processes.signal_descendants(signal.SIGKILL)
            self._kill_at = time.monotonic() + self._kill_pause_s
            self._kill_pause_s = min(self._kill_pause_s * 2, 2)

    def _reach_limit(self, now: float) -> None:
        self._cause, self._terminate_at = "time_limit", now + self._launch.get("checkpoint_s", 0)
        if "checkpoint_s" in self._launch and self._pid and not self._launch.get("hold"):
            processes.send(self._main(), signal.SIGUSR1)

    def _check_memory(self, now: float) -> None:
        limit_mb = self._launch["mem_mb"] or 0
        cpu_before = time.process_time()
        used = processes.memory_over(limit_mb << 20)
        # On a host with many processes, look less often rather than take more than 2% of a CPU.
        self._check_memory_at = now + min(10.0, max(_MEMORY_CHECK_S, 50 * (time.process_time() - cpu_before)))
        if used is not None:
            self._cause = "memory_limit"
            self._detail = f"used {math.ceil(used / (1 << 20))} MiB of memory, over its limit of {limit_mb} MiB"
            self._terminate(min(self._grace_s, _MEMORY_GRACE_S))

    def _terminate(self, grace_s: float) -> None:
        if not self._terminated:
            self._terminated = True
            self._terminate_at = self._check_memory_at = self._freeze_at = math.inf
            processes.signal_descendants(signal.SIGTERM, signal.SIGCONT)
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)

    def _checkpoint(self, wait_s: float, grace_s: float) -> None:
        self._resume()
        self._cause = "checkpointed"
        self._grace_s = grace_s
        self._terminate_at = time.monotonic() + wait_s
        processes.send(self._main(), signal.SIGUSR1)

    def _suspend(self) -> None:
        if self._pid:
            self._freeze_pause_s = 0.02
            self._freeze()
        if self._running_since is not None:
            self._used_s += time.monotonic() - self._running_since
            self._running_since = None
        self.record["state"] = "suspended"

    def _freeze(self) -> None:
        """A runtime may still be starting the container, so that is looked for again, ever more rarely."""
        processes.freeze_descendants()
        if self._container:
            self._freeze_at = time.monotonic() + self._freeze_pause_s
            self._freeze_pause_s = min(1.5 * self._freeze_pause_s, 30.0)

    def _resume(self) -> None:
        if self.record["state"] != "suspended":
            return
        self._freeze_at = math.inf
        self.record["state"] = "running" if self._pid else "starting"
        if self._pid:
            processes.signal_descendants(signal.SIGCONT)
            self._running_since = time.monotonic()

    def _end(self, cause: str, detail: str | None = None, fault: str | None = None) -> None:
        if self._preparing:
            self._preparing.close()
            self._preparing = None
        self.record.pop("lacks", None)
        processes.find_the_task_with(None)
        if self._pid and self._container:
            from ..containers.removal import remove_container

            problem = remove_container(self.record, self._login_env)
            detail = detail or problem
        self._holds.release()
        self._port_claim.close()
        while self._logs:
            self._logs.pop().finish()
        if cause == "exited" and self._exit_code == 1:
            detail = detail or missing_module_hint(self._launch, self.record, self._folder)
        if self._mirror:
            problem = self._mirror.finish()
            detail = detail or problem
        end = {**ending(cause, self._exit_code, detail), "started": self.record.get("started")}
        if self._metrics and (summary := self._metrics.finish()):
            self.record["metrics"] = summary
        if fault:
            end["fault"] = fault
        if self._meter:
            end["used"] = self._meter.totals()
        if self._signalled:
            end["signalled"] = True
        self.record.update(end)
        self.recorded = self._folder.write_end(self.record["key"], end)
        if self._staged and ("batch" in self._launch or "hold" in self._launch):
            self._staged.drop()  # A script that is requeued takes its sandbox along, which must be still by then.
        self._tell()
        # The controller may be away, and a power cut must not turn a finished task into a lost one.
        if self._is_flushed:
            self._flush()
        if self._staged:
            self._staged.drop_in_background()
