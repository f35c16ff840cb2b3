"""What a script can read, write and call, in each generation of the interface."""

import pytest

from tests.features.policy.scripts import policy
from workbench import Refused

STRINGS = "account comment dependency exc_nodes features gres licenses name partition qos req_nodes reservation wckey"
NUMBERS = {
    "acctg_freq cores_per_socket ntasks_per_node pn_min_cpus requeue shared sockets_per_node threads_per_core": 65534,
    "max_cpus max_nodes min_nodes nice num_tasks pn_min_tmp_disk priority time_limit time_min": 4294967294,
    "begin_time contiguous end_time": 0,
    "min_cpus": 1,
    "pn_min_memory": "1.844674407371e+19",
}
FORM_2010 = "function slurm_job_submit()\n%s\nreturn slurm.ERROR end\nfunction slurm_job_modify() error('fixed') end"


def told(lab, body, top="", **flags):
    lab.client.policy_apply(text=policy(body, top=top))
    return lab.client.submit("true", dry_run=True, **flags).notes


def test_each_2010_field_reads_as_unset_and_can_be_written(lab):
    unset = dict.fromkeys(STRINGS.split(), "nil") | {"name": "true"}
    unset |= {name: value for names, value in NUMBERS.items() for name in names.split()}
    body = "".join(
        f"local was = _get_job_req_field('{name}') _set_job_req_field('{name}', 7) "
        f"slurm.log(0, '{name} ' .. tostring(was) .. ' ' .. _get_job_req_field('{name}'))\n"
        for name in unset
    )
    lab.client.policy_apply(text=FORM_2010 % (body + "error('enough')"))
    with pytest.raises(Refused, match="enough"):
        lab.client.submit("true")
    assert len(unset) == 35
    assert [line.message for line in lab.client.policy_show().log[-36:-1]] == [
        f"{name} {value} {'gres/7' if name == 'gres' else 7}" for name, value in unset.items()
    ]


def test_2010_writes_take_effect_and_its_return_value_is_ignored(lab):
    writes = {"account": "Vision", "gres": "gpu:2", "partition": "gpu", "req_nodes": "n1", "qos": "high"}
    writes |= {"time_limit": 5, "pn_min_memory": 100, "min_cpus": 3, "nice": 2**31 + 4, "priority": 9, "shared": 0}
    lab.client.policy_apply(text=FORM_2010 % " ".join(f"_set_job_req_field{each}" for each in writes.items()))
    job = lab.client.submit("true", hold=True)
    assert (job.role, job.gpus, job.partition, job.hosts, job.slurm["qos"]) == ("vision", 2, "gpu", ["n1"], "high")
    assert (job.time_s, job.mem_mb, job.cpus, job.nice, job.priority, job.exclusive) == (300, 100, 3, 4, 9, True)


def test_the_2_2_form_brings_its_own_metatables(lab):
    top = (
        "meta = {__index = function(t, k) return _get_job_req_field(t.job_desc_ptr, k) end,"
        " __newindex = function(t, k, v) _set_job_req_field(t.job_desc_ptr, k, v or '') end}"
    )
    submit = (
        "setmetatable(job_desc, meta) job_desc.partition = _get_part_rec_field(part_list[2], 'name')"
        " job_desc.comment = #part_list .. job_desc.name"
    )
    modify = "slurm.user_msg(_get_job_rec_field(job_rec.job_rec_ptr, 'comment')) return 2002"
    lab.client.policy_apply(text=policy(submit, modify, top))
    job = lab.client.submit("true", hold=True)
    assert (job.partition, job.comment) == ("short", "3true")
    with pytest.raises(Refused, match=r"3true\n.*Access/permission denied"):
        lab.client.release(job.id)


def test_memory_is_one_slot_with_three_views(lab):
    body = (
        "job_desc.min_mem_per_cpu = 1500 slurm.log_user('%s %d', job_desc.min_mem_per_node,"
        " job_desc.pn_min_memory - slurm.MEM_PER_CPU) job_desc.pn_min_memory = job_desc.pn_min_memory"
    )
    assert told(lab, body, mem="1G") == ["nil 2048"]
    assert lab.client.submit("true", cpus=2, mem="1G", dry_run=True).mem_mb == 3000


def test_the_library_is_there_and_python_is_not(lab):
    body = (
        "print('a') io.write('{}\\n') os.execute('echo noise') job_desc.user_id = 12345"
        " slurm.log_user('%s %s %s %d %s %s %s', io.popen('echo hi'):read(), python, pcall(require, 'python'),"
        " slurm.time_str2mins('1-1:30'), io.read(), job_desc.user_id == submit_uid, table.unpack({job_desc.kind}))"
    )
    assert told(lab, body) == ["hi nil false 1530 nil true job"]
    assert ("output", "a") in [(line.level, line.message) for line in lab.client.policy_show().log]


def test_a_value_of_the_wrong_type_names_its_line(lab):
    with pytest.raises(Refused, match=r":3: job_desc.comment takes a string"):
        told(lab, "job_desc.comment = nil")


def test_a_partition_list_takes_the_first_that_fits(lab):
    told(lab, "job_desc.partition = 'short,gpu'")
    assert [lab.client.submit("true", time=time, dry_run=True).partition for time in ("1h", "2h")] == ["short", "gpu"]


@pytest.mark.parametrize(
    "data",
    [b"\xef\xbb\xbf%s", b"#!/usr/bin/lua\n%s", b"-- caf\xe9\n%s"],
    ids=["byte order mark", "#! line", "Latin-1"],
)
def test_a_script_loads_however_it_was_saved(lab, data):
    (lab.project / "saved.lua").write_bytes((data % policy("job_desc.name = 'ok'").encode()).replace(b"\n", b"\r\n"))
    lab.client.policy_apply("saved.lua")
    assert lab.client.submit("true", dry_run=True).name == "ok"
