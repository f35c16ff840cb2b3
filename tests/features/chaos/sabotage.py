"""Ways to break each guarantee on purpose, in the run's own copy of the product, to show that the run can fail."""

from typing import NamedTuple


class Sabotage(NamedTuple):
    complaint: str
    """Part of what the run must say."""
    faults: tuple
    """The kinds that bring it out."""
    file: str
    old: str
    new: str
    most_faults: int = 400
    """Few, if it shows only once the faults are over."""

    @property
    def edit(self):
        return self.file, self.old, self.new


def apply(package, file, old, new):
    text = (package / file).read_text()
    assert text.count(old) == 1, f"{file} has changed: bring the sabotage up to date"
    (package / file).write_text(text.replace(old, new))


MILD = ("freeze_supervisor",)
ATTEMPT = "runner/tasks/attempt.py"
SPARED_STRAYS = (
    ("kill_supervisor",),
    "runner/dispatch.py",
    'processes.kill_strays(self._folder.attempt(key, "sandbox"))',
    "pass",
)
EARLY_END = (
    MILD,
    ATTEMPT,
    "if self._exit_code is not None and not self._terminated:",
    "if self._exit_code is not None:\n            self._end(self._cause or 'exited')\n"
    "            return False\n        if False:",
)

# fmt: off
SABOTAGES = {
    "forget-jobs": Sabotage(
        "was acknowledged, and is gone", ("kill_controller", *MILD), "controller/engine.py", "store.open_to_write()",
        "store.open_to_write(); store._db.execute('DELETE FROM jobs WHERE ended_at IS NOT NULL'); store._db.commit()",
        most_faults=20),
    "submit-twice": Sabotage(
        "became 2 jobs", MILD, "client/client.py", "                job = self._call(call)\n",
        "                job = self._call(call)\n                self._call(replace(call, token=new_token()))\n",
        most_faults=10),
    "start-twice": Sabotage(
        "started twice", MILD, ATTEMPT, "            self._preparing = None\n            self._spawn()\n",
        "            self._preparing = None\n            self._spawn()\n            self._spawn()\n"),
    "overlap": Sabotage("twice at once", *SPARED_STRAYS),
    "overcommit": Sabotage("overcommitted", *SPARED_STRAYS),
    "two-instances": Sabotage("two instances", *SPARED_STRAYS),
    "trust-silence": Sabotage(
        "ran again with no cause", ("cut_link", "kill_runner"), "core/jobs/task_reports.py",
        'if report.state == "unknown" and task.started_at', "if resync and task.started_at"),
    "no-time-limit": Sabotage(
        "outlasted its limit: overdue", MILD, ATTEMPT, "if now >= self._limit_at():", "if False:"),
    "no-memory-limit": Sabotage(
        "outlasted its limit: greedy", MILD, ATTEMPT, 'if self._launch.get("mem_mb"):', "if False:"),
    "wrong-bytes": Sabotage(
        "saw the wrong bytes", MILD, "runner/files/sandbox.py", "data[offset : offset + size], offset + size",
        "data[:size], offset + size"),
    "stale-environment": Sabotage(
        "saw the wrong bytes: environment", MILD, "runner/environments/build.py",
        """f"deps-{deps['recipe'][:32]}\"""", '"deps-any"'),
    "wrong-results": Sabotage(
        "collected with the wrong bytes", MILD, "runner/server.py",
        'return lambda: results.read_parts(self._folder, by_key, call["parts"], call["as_hashes"])',
        'sizes, data = results.read_parts(self._folder, by_key, call["parts"], call["as_hashes"])\n'
        "            return lambda: (sizes, data[::-1])"),
    "garble-ports": Sabotage(
        "port gave other bytes", MILD, "runner/streams/pipes.py", 'self._send({} if data else {"end": True}, data)',
        'self._send({} if data else {"end": True}, data.replace(b"a-file", b"A-FILE"))'),
    "repeat-keys": Sabotage(
        "lost or repeated keys", MILD, "runner/streams/program.py", "self.untyped += fresh",
        "self.untyped += fresh * 2"),
    "share-gpus": Sabotage(
        "had two owners", MILD, "controller/dispatch/launch_spec.py", "{gpu.id: str(gpu.index) for gpu in",
        "{gpu.id: str(gpu.index * (len(ids) - 1)) for gpu in"),
    "wrong-account": Sabotage(
        "ran under another account", MILD, "controller/dispatch/member_links.py",
        "replace(config.ssh, user=account)", "replace(config.ssh, user={'ada': 'bob', 'bob': 'ada'}.get(account))"),
    "cross-secrets": Sabotage(
        "had the wrong secrets", MILD, "controller/dispatch/checkpoint_transfer.py",
        "self._engine.store.secrets.of(job.token)",
        "{k: v for x in self._engine.state.jobs.values() for k, v in self._engine.store.secrets.of(x.token).items()}"),
    "keep-secrets": Sabotage(
        "a secret is on the disk", MILD, "controller/store/secrets.py", "(self._folder / token).unlink()", "pass",
        most_faults=10),
    "cross-results": Sabotage(
        "was given the results", MILD, "controller/access/permissions.py", 'Permission("owner", subject, argument)',
        "ANYONE"),
    "open-files": Sabotage(
        "is open to another member", MILD, "runner/files/content.py", "os.rename(partial, target)",
        "os.rename(partial, target); open(f'/tmp/{digest}', 'wb').write(open(target, 'rb').read())",
        most_faults=10),
    "leave-processes": Sabotage("a process is left", *EARLY_END, most_faults=10),
    "leave-listeners": Sabotage("a listener is left", *EARLY_END, most_faults=10),
    "leave-files": Sabotage(
        "files are left", MILD, "runner/files/content.py", "remove(self._folder.content(digest), dry_run)", "0",
        most_faults=10),
    "leave-containers": Sabotage(
        "a container is left", MILD, "runner/containers/runtimes.py", '"rm", "--force", "--ignore"',
        '"create", "localhost/tiny:1", "--ignore"', most_faults=10),
}
# fmt: on
