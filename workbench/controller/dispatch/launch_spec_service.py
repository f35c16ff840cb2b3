"""What a runner is told about an instance of a service, beyond what every task gets."""

import re
from datetime import UTC, datetime

from workbench.core.state import State
from workbench.model.effects import Launch
from workbench.model.service_instance import Check, Instance
from workbench.runner import messages

LEAST_MEMORY_LIMIT_MB = 512
"""An app that states no `mem` is booked 128 MiB, which many small servers pass."""


def for_instance(state: State, launch: Launch, instance: Instance, message: messages.Launch) -> messages.Launch:
    job, ports = launch.job, launch.lease.ports
    checks = [_check(each, ports, is_readiness=False) for each in instance.health_checks]
    checks += [_check(each, ports, is_readiness=True) for each in instance.readiness_checks]
    mapped = zip((job.request.image and job.request.image.mappings) or (), ports, strict=False)
    return {
        **message,
        "env": {
            **_marathon_variables(state, launch, instance),
            **_port_variables(instance, ports),
            **{f"PORT_{each.container_port}": str(port) for each, port in mapped if each.container_port},
            **message["env"],
            "WORKBENCH_SERVICE": instance.service,
        },
        "submit_dir": None,
        "mem_mb": max(job.shape.mem_mb, LEAST_MEMORY_LIMIT_MB) if job.shape.mem_mb else None,
        "grace_s": instance.kill_grace_s,
        "checks": checks,
    }


def _marathon_variables(state: State, launch: Launch, instance: Instance) -> dict[str, str]:
    job, task = launch.job, launch.task
    version = datetime.fromtimestamp(job.submitted_at, UTC).isoformat(timespec="milliseconds")
    address = state.hosts[task.host].config.address
    return {
        "HOST": (address or task.host).rpartition("@")[2],
        "MESOS_TASK_ID": f"{instance.service.strip('/').replace('/', '_')}.{task.id}",
        "MARATHON_APP_ID": instance.service,
        "MARATHON_APP_VERSION": version.replace("+00:00", "Z"),
        "MARATHON_APP_RESOURCE_CPUS": str(job.shape.cpus_milli / 1000),
        "MARATHON_APP_RESOURCE_MEM": str(float(job.shape.mem_mb)),
        "MARATHON_APP_RESOURCE_DISK": str(float(instance.disk_mb)),
        "MARATHON_APP_RESOURCE_GPUS": f"{job.shape.gpus_milli / 1000:g}",
        "MARATHON_APP_LABELS": " ".join(map(_as_variable, instance.labels)),
        **{f"MARATHON_APP_LABEL_{_as_variable(name)}": value for name, value in instance.labels.items()},
    }


def _port_variables(instance: Instance, ports: list[int]) -> dict[str, str]:
    env = {"PORT": str(ports[0]), "PORTS": ",".join(map(str, ports))} if ports else {}
    for position, (declared, port) in enumerate(zip(instance.ports, ports, strict=False)):
        env[f"PORT{position}"] = str(port)
        for alias in filter(None, (declared.name, declared.number)):
            env[f"PORT_{_as_variable(str(alias))}"] = str(port)
    return env


def _as_variable(name: str) -> str:
    return re.sub(r"[^A-Z0-9_]+", "_", name.upper())


def _check(check: Check, ports: list[int], *, is_readiness: bool) -> messages.Check:
    return {
        "is_readiness": is_readiness,
        "protocol": check.protocol,
        "port": check.port or (ports[check.port_index] if 0 <= check.port_index < len(ports) else None),
        "path": check.path,
        "command": check.command or "",
        "statuses": list(check.statuses),
        "delay_s": check.delay_s,
        "grace_s": check.grace_s,
        "interval_s": check.interval_s,
        "timeout_s": check.timeout_s,
        "max_failures": check.max_failures,
    }
