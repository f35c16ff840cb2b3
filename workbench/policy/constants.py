"""The numbers in Lua's `slurm` table, and what Slurm says for each error code."""

from workbench.formats.slurm.job_desc import INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16
from workbench.policy.error_codes import ERROR_CODES

NO_VAL8 = 2**8 - 2
NO_VAL64 = 2**64
"""Slurm's is two less, which a double cannot tell from this."""

_ERRORS = {
    "INVALID_PARTITION_NAME": "Invalid partition name specified",
    "DEFAULT_PARTITION_NOT_SET": "No partition specified or system default partition",
    "ACCESS_DENIED": "Access/permission denied",
    "JOB_MISSING_REQUIRED_PARTITION_GROUP": "User's group not permitted to use this partition",
    "REQUESTED_NODES_NOT_IN_PARTITION": "Requested nodes not in this partition",
    "TOO_MANY_REQUESTED_CPUS": "More processors requested than permitted",
    "INVALID_NODE_COUNT": "Node count specification invalid",
    "JOB_MISSING_SIZE_SPECIFICATION": "Job size specification needs to be provided",
    "JOB_SCRIPT_MISSING": "Job script not specified",
    "USER_ID_MISSING": "Invalid user id",
    "PATHNAME_TOO_LONG": "Pathname of a file, directory or other parameter too long",
    "REQUESTED_NODE_CONFIG_UNAVAILABLE": "Requested node configuration is not available",
    "REQUESTED_PART_CONFIG_UNAVAILABLE": "Requested partition configuration not available now",
    "NODES_BUSY": "Requested nodes are busy",
    "INVALID_JOB_ID": "Invalid job id specified",
    "INVALID_NODE_NAME": "Invalid node name specified",
    "BAD_TASK_COUNT": "Task count specification invalid",
    "INVALID_FEATURE": "Invalid feature specification",
    "NOT_SUPPORTED": "Requested operation not supported on this system",
    "DISABLED": "Requested operation is presently disabled",
    "DEPENDENCY": "Job dependency problem",
    "INVALID_TASK_MEMORY": "Memory required by task is not available",
    "INVALID_ACCOUNT": "Invalid account or account/partition combination specified",
    "INVALID_LICENSES": "Invalid license specification",
    "ACCOUNTING_POLICY": "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    "INVALID_TIME_LIMIT": "Requested time limit is invalid (missing or exceeds some limit)",
    "RESERVATION_ACCESS": "Access denied to requested reservation",
    "RESERVATION_INVALID": "Requested reservation is invalid",
    "INVALID_TIME_VALUE": "Invalid time specified",
    "INVALID_WCKEY": "Invalid wckey specification",
    "INVALID_QOS": "Invalid qos specification",
    "PARTITION_NOT_AVAIL": "Required partition not available (inactive or drain)",
    "INVALID_GRES": "Invalid generic resource (gres) specification",
    "INVALID_CPU_COUNT": "CPU count specification invalid",
    "INVALID_ARRAY": "Invalid job array specification",
    "INVALID_GRES_TYPE": "Invalid GRES specification (with and without type identification)",
    "MISSING_TIME_LIMIT": "Time limit specification required, but not provided",
}
_TEXTS = {code: f"{name} ({code})" for name, code in reversed(ERROR_CODES.items())} | {-1: "Unspecified error"}
_TEXTS |= {ERROR_CODES[f"ESLURM_{name}"]: text for name, text in _ERRORS.items()}

CONSTANTS = {
    "SUCCESS": 0,
    "ERROR": -1,
    "FAILURE": -1,
    "NO_VAL8": NO_VAL8,
    "NO_VAL16": NO_VAL16,
    "NO_VAL": NO_VAL,
    "NO_VAL64": NO_VAL64,
    "INFINITE8": NO_VAL8 + 1,
    "INFINITE16": NO_VAL16 + 1,
    "INFINITE": INFINITE,
    "INFINITE64": NO_VAL64,
    "NICE_OFFSET": NICE_OFFSET,
    "MEM_PER_CPU": MEM_PER_CPU,
    "JOB_SHARED_NONE": 0,
    "JOB_SHARED_OK": 1,
    "JOB_SHARED_USER": 2,
    "JOB_SHARED_MCS": 3,
    "SHARED_FORCE": 0x8000,
    "ALLOC_SID_ADMIN_HOLD": 1,
    "ALLOC_SID_USER_HOLD": 2,
    "MAIL_JOB_BEGIN": 1,
    "MAIL_JOB_END": 2,
    "MAIL_JOB_FAIL": 4,
    "MAIL_JOB_REQUEUE": 8,
    "MAIL_JOB_TIME100": 16,
    "MAIL_JOB_TIME90": 32,
    "MAIL_JOB_TIME890": 32,  # As Slurm 22.05 spells it.
    "MAIL_JOB_TIME80": 64,
    "MAIL_JOB_TIME50": 128,
    "MAIL_JOB_STAGE_OUT": 256,
    "MAIL_INVALID_DEPEND": 1024,
    "KILL_INV_DEP": 1,
    "NO_KILL_INV_DEP": 2,
    "GRES_ENFORCE_BIND": 16,
    "SPREAD_JOB": 256,
    "USE_MIN_NODES": 512,
    "GRES_DISABLE_BIND": 2**19,
    "SLURM_SUCCESS": 0,
    "SLURM_ERROR": -1,
} | ERROR_CODES


def error_text(code: int) -> str:
    return _TEXTS.get(code, f"Error code {code}")
