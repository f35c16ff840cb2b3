"""The numbers in Lua's `slurm` table, and what Slurm says for each error code."""

from workbench.formats.slurm.job_desc import INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16

NO_VAL8 = 2**8 - 2
NO_VAL64 = 2**64
"""Slurm's is two less, which a double cannot tell from this."""

_ERRORS = {
    "INVALID_PARTITION_NAME": (2000, "Invalid partition name specified"),
    "DEFAULT_PARTITION_NOT_SET": (2001, "No partition specified or system default partition"),
    "ACCESS_DENIED": (2002, "Access/permission denied"),
    "JOB_MISSING_REQUIRED_PARTITION_GROUP": (2003, "User's group not permitted to use this partition"),
    "REQUESTED_NODES_NOT_IN_PARTITION": (2004, "Requested nodes not in this partition"),
    "TOO_MANY_REQUESTED_CPUS": (2005, "More processors requested than permitted"),
    "INVALID_NODE_COUNT": (2006, "Node count specification invalid"),
    "JOB_MISSING_SIZE_SPECIFICATION": (2008, "Job size specification needs to be provided"),
    "JOB_SCRIPT_MISSING": (2009, "Job script not specified"),
    "USER_ID_MISSING": (2010, "Invalid user id"),
    "PATHNAME_TOO_LONG": (2012, "Pathname of a file, directory or other parameter too long"),
    "REQUESTED_NODE_CONFIG_UNAVAILABLE": (2014, "Requested node configuration is not available"),
    "REQUESTED_PART_CONFIG_UNAVAILABLE": (2015, "Requested partition configuration not available now"),
    "NODES_BUSY": (2016, "Requested nodes are busy"),
    "INVALID_JOB_ID": (2017, "Invalid job id specified"),
    "INVALID_NODE_NAME": (2018, "Invalid node name specified"),
    "BAD_TASK_COUNT": (2025, "Task count specification invalid"),
    "INVALID_FEATURE": (2029, "Invalid feature specification"),
    "NOT_SUPPORTED": (2036, "Requested operation not supported on this system"),
    "DISABLED": (2037, "Requested operation is presently disabled"),
    "DEPENDENCY": (2038, "Job dependency problem"),
    "INVALID_TASK_MEMORY": (2044, "Memory required by task is not available"),
    "INVALID_ACCOUNT": (2045, "Invalid account or account/partition combination specified"),
    "INVALID_LICENSES": (2048, "Invalid license specification"),
    "ACCOUNTING_POLICY": (
        2050,
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    ),
    "INVALID_TIME_LIMIT": (2051, "Requested time limit is invalid (missing or exceeds some limit)"),
    "RESERVATION_ACCESS": (2052, "Access denied to requested reservation"),
    "RESERVATION_INVALID": (2053, "Requested reservation is invalid"),
    "INVALID_TIME_VALUE": (2054, "Invalid time specified"),
    "INVALID_WCKEY": (2057, "Invalid wckey specification"),
    "INVALID_QOS": (2066, "Invalid qos specification"),
    "PARTITION_NOT_AVAIL": (2070, "Required partition not available (inactive or drain)"),
    "INVALID_GRES": (2072, "Invalid generic resource (gres) specification"),
    "INVALID_CPU_COUNT": (2069, "CPU count specification invalid"),
    "INVALID_ARRAY": (2081, "Invalid job array specification"),
    "MISSING_TIME_LIMIT": (8000, "Time limit specification required, but not provided"),
}
_TEXTS = dict(_ERRORS.values()) | {-1: "Unspecified error"}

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
} | {f"ESLURM_{name}": code for name, (code, _) in _ERRORS.items()}


def error_text(code: int) -> str:
    return _TEXTS.get(code, f"Error code {code}")
