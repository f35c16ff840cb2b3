"""Scripts for each Lua, and the constants and fields of current Slurm."""

import pytest

from tests.features.policy.scripts import policy
from tests.features.policy.test_interface import told
from workbench import Refused

# As a script in Slurm 22.05 printed them.
REGISTERED = {"ALLOC_SID_USER_HOLD": 2, "GRES_DISABLE_BIND": 524288, "GRES_ENFORCE_BIND": 16, "MAIL_JOB_TIME890": 32}
REGISTERED |= {"MAIL_INVALID_DEPEND": 1024, "SHARED_FORCE": 32768, "SPREAD_JOB": 256, "USE_MIN_NODES": 512}
# Numbers that Slurm's header states, at the ends of long runs.
REGISTERED |= {"ESLURM_INVALID_QOS": 2066, "ESLURM_INVALID_MCS_LABEL": 2099, "ESLURM_PARTITION_ASSOC": 2130}
REGISTERED |= {"ESLURM_INVALID_JOB_STATE": 2181, "ESLURM_INVALID_SLUID": 2185, "ESLURMD_INVALID_SOCKET_NAME_LEN": 4030}


def test_constants_have_slurms_values_and_every_code_refuses(lab):
    body = " ".join(f"slurm.log_user('%d', slurm.{name})" for name in REGISTERED)
    assert told(lab, body) == list(map(str, REGISTERED.values()))
    for name, text in (("ESLURM_INVALID_GRES_TYPE", "Invalid GRES spec"), ("ESLURM_INVALID_NICE", r"NICE \(2123\)")):
        with pytest.raises(Refused, match=text):
            told(lab, f"return slurm.{name}")
    assert told(lab, "return slurm.ESLURM_MISSPELT") == []
    assert any("ESLURM_MISSPELT is no error code" in line.message for line in lab.client.policy_show().log)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("say(job_desc.time_limit // 60, job_desc.time_limit & 3, _VERSION)", "1.0 2 Lua 5.4"),
        ("say(math.tointeger(job_desc.time_limit))", "90"),
        ("-- lua: 5.3\nsay(_VERSION, os.execute('exit 3'))", "Lua 5.3 nil exit 3"),
        ("local f = io.popen('echo hi; exit 2') say(f:read('l'), 1 // 1, f:close())", "hi 1 nil exit 2"),
        ("local f = io.popen('read x; exit $x', 'w') f:write(8 // 2, '\\n') say(io.close(f))", "nil exit 4"),
        ("local ok = os.execute('false') if not ok then say('failed') end", "failed"),
        ("local ok, how, code = os.execute('kill -9 $$') say(ok, how, code)", "nil signal 9"),
        ("local function run(c) return os.execute(c) end say(run('true') == true, not run('false'))", "true true"),
        ("say(os.execute('true') == 0, os.execute('exit 1') / 256)", "true 1"),
        ("local rc = os.execute('exit 1') if not rc or rc ~= 0 then say(rc) end", "256"),
        ("local rc = os.execute('true') if slurm.SUCCESS == rc then say(rc) end", "0"),
        ("local rc = os.execute('true') if rc and rc == slurm.SUCCESS then say(rc) end", "0"),
        ("-- lua: 5.1\nif os.execute('false') then say('a number') end", "a number"),
        ("say(job_desc.time_limit, math.type and 1, 'a // b') -- utf8.len(x) & 1", "90 nil a // b"),
    ],
)
def test_a_script_behaves_as_in_the_lua_that_it_was_written_for(lab, body, said):
    top = (
        "function say(...) local t = table.pack(...) for i = 1, t.n do t[i] = tostring(t[i]) end "
        "slurm.user_msg(table.concat(t, ' ')) end"
    )
    assert told(lab, body, top, time="90m") == [said]


def test_a_module_in_newer_lua_loads_and_faults_name_their_line(lab):
    (lab.project / "halves.lua").write_text("return function(n) return n // 2 end")
    (lab.project / "p.lua").write_text(policy("job_desc.time_limit = half(9)", top="half = require 'halves'"))
    lab.client.policy_apply("p.lua")
    assert lab.client.submit("true", dry_run=True).time_s == 240
    for body, text in (("return 1 // 0", ":3: attempt to"), ("while 1 // 1 do end", ":3: it did not finish")):
        with pytest.raises(Refused, match=text):
            told(lab, body)
    with pytest.raises(Exception, match=":3: "):
        told(lab, "x = = 1", top="y = 1 // 1")


def test_tres_per_task_holds_the_cpus_and_can_be_written_back(lab):
    def submitted(body, **options):
        lab.client.policy_apply(text=policy(f"slurm.user_msg(job_desc.tres_per_task) {body}"))
        job = lab.client.sbatch(wrap="true", dry_run=True, **options)
        return job.notes, job.cpus, job.gpus

    assert submitted("", cpus_per_task=4) == (["cpu=4"], 4, 0)
    assert submitted("job_desc.tres_per_task = 'cpu=3,gres/gpu:2'") == (["nil"], 3, 2)
    keep = "job_desc.cpus_per_task = 2 job_desc.tres_per_task = job_desc.tres_per_task"
    assert submitted(keep, cpus_per_task=4, gpus_per_task=1) == (["cpu=4,gres/gpu:1"], 2, 1)


def test_defaults_are_those_of_the_user_and_of_a_partition_on_slurm(make_lab):
    slurm = {"login": "127.0.0.1", "port": 1, "account": "vision", "qos": "long", "options": ["--mem-per-cpu=2G"]}
    lab = make_lab(partitions={"lab": {"hosts": ["n1"], "default": True}, "campus": {"slurm": slurm}})
    body = (
        "local p = part_list[job_desc.partition] slurm.log_user('%s %s %s %s %s %s', job_desc.default_qos, p.qos,"
        " p.allow_accounts, p.def_mem_per_cpu, p.def_mem_per_node, job_desc.default_account == job_desc.user_name)"
    )
    assert told(lab, body, partition="lab") == ["nil nil nil nil 0 true"]
    assert told(lab, body, partition="campus") == ["long long vision 2048 nil true"]
