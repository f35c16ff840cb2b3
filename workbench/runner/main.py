"""The zipapp's entry point. Each role imports only what it needs, which keeps supervisors small."""

from __future__ import annotations

import os
import sys


def main() -> None:
    if sys.argv[1] == "srun":  # The job's folder comes next, by which its supervisor knows this process.
        from .batch.srun import srun

        sys.exit(srun(sys.argv[2], sys.argv[3:]))
    if sys.argv[1] == "slurm":
        from .batch.job_commands import run

        sys.exit(run(sys.argv[2], sys.argv[3], sys.argv[4:]))
    if sys.argv[1] == "check":
        from .services.probes import guard_command

        guard_command()
        return
    if sys.argv[1] == "terminal":
        from .streams.terminal import serve_terminal

        sys.exit(serve_terminal(sys.argv[2], sys.argv[3], sys.argv[4:]))
    if sys.argv[1] in ("sshd", "ssh_session"):
        from .streams.sshd import run_session, serve_ssh

        if sys.argv[1] == "ssh_session":
            sys.exit(run_session(int(sys.argv[2])))
        serve_ssh(*sys.argv[2:])
    if sys.argv[1] in ("wrap", "meeting_point"):
        from .slurm.slurm_wrapper import print_meeting_point, run_wrapped

        if sys.argv[1] == "wrap":
            sys.exit(run_wrapped(*sys.argv[2:]))
        print_meeting_point()
        return
    role, folder, argument = sys.argv[1:]
    if argument != "delegated":  # That one finds the zipapp by its modules' paths.
        _outlast_the_zipapp()
    if role == "supervisor":
        from .tasks.supervisor import supervise

        supervise(folder, argument)
    elif role == "hold":
        from .batch.rank_server import hold

        hold(argument, folder)
    elif argument == "delegated":
        from .server import serve
        from .slurm.login import LoginServer

        serve(folder, LoginServer, use_login_shell=True)
    else:
        from .server import Server, serve

        serve(folder, Server, use_login_shell=argument == "login")


def _outlast_the_zipapp() -> None:
    """Modules are imported as they are needed, perhaps days after someone has removed the host's folder."""
    package = sys.modules[__package__]
    package.__path__ = [f"/proc/self/fd/{os.open(sys.argv[0], os.O_RDONLY)}/{__package__}"]
