"""The demo's script. Each scene shows one feature with real jobs that mostly sleep, or with simulated ones on GPUs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from workbench.client.client import Client
from workbench.model.errors import Refused

REAL = "rack:UNLIKE:c"
"""The constraint that keeps a job off the simulated hosts."""


@dataclass(frozen=True)
class Scene:
    play: Callable[[Client], object]
    user: str
    """A made-up name. Everything runs under the visitor's own account."""
    pause_s: float = 0
    """How long until the next scene."""
    repeats: bool = True

    def perform(self, client: Client) -> None:
        client._connection.alias = self.user
        self.play(client)


def _training(epochs: int) -> str:
    """Coloured lines, a progress bar that redraws itself, and a warning on standard error."""
    return (
        'printf "\\033[1mtraining on %s\\033[0m, job %s\\n" "$WORKBENCH_HOST" "$WORKBENCH_JOB_ID"; '
        'echo "warning: no validation set given; holding out 10%" >&2; '
        f"e=1; while [ $e -le {epochs} ]; do "
        'for bar in "#" "####" "#######"; do '
        f'printf "\\repoch %2d/{epochs}  [%-10s]" $e $bar; sleep 1; done; '
        f'printf "\\repoch %2d/{epochs}  loss \\033[33m0.%03d\\033[0m  accuracy \\033[32m%d%%\\033[0m\\n" '
        "$e $((1800 / (e + 1))) $((97 - 90 / (e + 1))); e=$((e + 1)); done; echo saved model.pt"
    )


def train_then_evaluate(client: Client) -> None:
    training = client.submit(
        _training(14), name="train-resnet", role="vision", cpus=6, mem="24G", time="2m", constraint=REAL
    )
    evaluation = 'echo "evaluating model.pt"; sleep 8; echo "top-1 accuracy 91%"'
    client.submit(
        evaluation, name="evaluate", role="vision", cpus=2, mem="4G", time="1m", after=training.id, constraint=REAL
    )


def sweep(client: Client) -> None:
    """Simulated hosts make up the curves."""
    if client.jobs(name="lr-sweep", state="waiting"):
        return
    grid = ["lr=0.03,0.003,0.001", "batch=32,256"]
    command = ["python", "train.py", "--lr", "{lr}", "--batch", "{batch}"]
    client.submit(command, name="lr-sweep", role="speech", grid=grid, cpus=4, mem="32G", gpus=1, time="90s")


def long_training(client: Client) -> None:
    if not client.jobs(name="pretrain-llm", state="running,waiting"):
        client.submit(["sleep", "4m"], name="pretrain-llm", role="vision", host="gpu1", cpus=24, gpus=3, time="5m")


def forgotten_notebook(client: Client) -> None:
    idle = {"SIMULATED_GPU_LOAD": "0"}
    client.submit(["sleep", "infinity"], name="notebook", role="vision", host="gpu3", cpus=4, gpus=1, env=idle)


def maintenance(client: Client) -> None:
    if not any(lease.kind == "maintenance" for lease in client.leases(state="booked,active")):
        with suppress(Refused):  # The visitor has booked a window of their own there.
            client.drain("gpu2", at="+3m", for_="2m", reason="new driver")


def daily_course(client: Client) -> None:
    with suppress(Refused):
        client.reserve(at="+150s", for_="3m", repeat="daily", count=5, host="gpu4", gpus=2, name="course", role="ci")


def gang(client: Client) -> None:
    rank = (
        'echo "rank $WORKBENCH_RANK of $WORKBENCH_NODES on $WORKBENCH_HOST"; '
        'echo "meeting at $MASTER_ADDR:$MASTER_PORT"; for step in 1 2 3 4 5; do echo "step $step of 5"; sleep 3; done'
    )
    client.submit(rank, name="bert-gang", role="vision", nodes=3, cpus=2, mem="4G", time="30s", constraint=REAL)


def flaky_download(client: Client) -> None:
    download = (
        'echo "fetching shard 7, attempt $WORKBENCH_ATTEMPT"; sleep 4; '
        'if [ "$WORKBENCH_ATTEMPT" = 1 ]; then echo "connection reset by peer" >&2; exit 1; fi; echo fetched'
    )
    client.submit(
        download, name="fetch-data", role="speech", cpus=0.5, mem="512M", retries=1, time="30s", constraint=REAL
    )


def two_that_need_the_big_host(client: Client) -> None:
    for name in ("build-index", "embed-corpus"):
        work = 'for part in 1 2 3 4 5; do echo "part $part of 5"; sleep 4; done'
        client.submit(work, name=name, role="speech", cpus=10, mem="96G", time="40s", constraint=REAL)


def failing_tests(client: Client) -> None:
    tests = (
        'for name in loader model export; do sleep 1; printf "test_%s \\033[32mpassed\\033[0m\\n" $name; done; '
        'printf "test_resume \\033[31mFAILED\\033[0m\\n"; echo "AssertionError: step 0 != 500" >&2; exit 1'
    )
    client.submit(tests, name="unit-tests", role="ci", cpus=1, mem="1G", time="1m", constraint=REAL)


def open_ended_training(client: Client) -> None:
    client.submit(_training(9), name="finetune", role="vision", cpus=4, mem="12G", constraint=REAL)


def booking_that_suspends_a_job(client: Client) -> None:
    counting = 'i=1; while [ $i -le 40 ]; do echo "step $i of 40"; sleep 1; i=$((i + 1)); done'
    client.submit(
        counting, name="simulate", role="speech", host="node3", cpus=3.5, mem="2G", time="50s", preempt="suspend"
    )
    try:
        booking = client.reserve(at="+20s", for_="20s", host="node3", cpus=3.5, mem="4G", name="booking", role="ci")
    except Refused:  # Other work has the host in this round, or the visitor has booked or drained it.
        return
    benchmark = 'echo "the host is all mine"; sleep 14; echo "412 requests a second"'
    client.submit(benchmark, name="benchmark", role="ci", cpus=3.5, time="16s", in_=booking.id)


def policy_refuses_one_and_amends_another(client: Client) -> None:
    try:
        client.submit(_training(5), name="train-for-a-month", role="vision", cpus=2, mem="4G", time="30d")
    except Refused as refusal:
        # A refused job has no row, so the second try carries the policy's answer into the list.
        comment = f"✗ policy refused 30d: {str(refusal).splitlines()[0]}"
        client.submit(
            _training(15), name="month-part-1", role="vision", cpus=0.2, time="2m", comment=comment, constraint=REAL
        )
    client.submit(
        'echo "checking 214 files"; sleep 6; echo "all clean"',
        name="lint",
        role="ci",
        cpus=1,
        mem="512M",
        constraint=REAL,
    )


def keep_services(client: Client) -> None:
    """Only in the first round, so that what the visitor scales or removes stays that way."""
    monitor = 'while :; do echo "$(date +%T) $WORKBENCH_HOST load $(cut -d " " -f 1-3 /proc/loadavg)"; sleep 3; done'
    real = [REAL.split(":")]
    client.service_apply(
        {"id": "monitor", "cmd": monitor, "instances": "*", "cpus": 0.1, "mem": 64, "constraints": real}
    )
    cache = 'echo "port $PORT0 is mine"; n=0; while :; do n=$((n + 17)); echo "$n datasets cached"; sleep 5; done'
    client.service_apply(
        {
            "id": "data-cache",
            "cmd": cache,
            "instances": 2,
            "cpus": 0.2,
            "mem": 256,
            "portDefinitions": [{"port": 0}],
            "constraints": [["hostname", "UNIQUE"], ["rack", "IS", "a"]],
        }
    )


SCENES = (
    Scene(keep_services, "ops", repeats=False),
    Scene(forgotten_notebook, "bob", repeats=False),
    Scene(long_training, "ada"),
    Scene(maintenance, "ops"),
    Scene(daily_course, "dana", repeats=False),
    Scene(booking_that_suspends_a_job, "dana"),
    Scene(train_then_evaluate, "ada"),
    Scene(two_that_need_the_big_host, "chen"),
    Scene(gang, "bob"),
    Scene(sweep, "chen"),
    Scene(policy_refuses_one_and_amends_another, "ada", pause_s=2),
    Scene(flaky_download, "chen", pause_s=3),
    Scene(failing_tests, "dana", pause_s=15),
    Scene(open_ended_training, "bob", pause_s=10),
    Scene(flaky_download, "chen", pause_s=15),
)
"""Played in this order, over and over."""
