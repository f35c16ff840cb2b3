"""What the editor knows of Lua: how to colour it, whether it parses, and a script to start from."""

import re
from typing import NamedTuple

from workbench.formats.text import lua_dialect

HIGHLIGHTS = """
["and" "do" "else" "elseif" "end" "for" "function" "goto" "if" "in" "local" "not" "or" "repeat" "return" "then"
 "until" "while" (break_statement)] @keyword
[(true) (false) (nil) (number) (vararg_expression)] @constant
(dot_index_expression field: (identifier) @constant (#match? @constant "^[A-Z][A-Z0-9_]+$"))
(string) @string
[(comment) (hash_bang_line)] @comment
(function_declaration name: (_) @definition)
(function_call name: [
  (identifier) @call
  (dot_index_expression field: (identifier) @call)
  (method_index_expression method: (identifier) @call)])
"""

HIGHLIGHT_TONES = {
    "keyword": "accent",
    "constant": "warning",
    "string": "good",
    "comment": "muted",
    "definition": "busy",
    "call": "busy",
}

STARTER = """\
-- Slurm's job_submit.lua: set job_desc's fields, or return an error.
-- slurm.log_user speaks to the user; slurm.log_info writes to the log.
local DEFAULT_MINUTES = 24 * 60
local MAX_MINUTES = 14 * 24 * 60

local function check_time(job_desc)
  if job_desc.time_limit ~= slurm.NO_VAL and job_desc.time_limit > MAX_MINUTES then
    slurm.log_user("Ask for at most %d hours.", MAX_MINUTES / 60)
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.kind == "job" and job_desc.time_limit == slurm.NO_VAL then
    job_desc.time_limit = DEFAULT_MINUTES
    slurm.log_user("No time limit was given, so it is %d hours.", DEFAULT_MINUTES / 60)
  end
  return check_time(job_desc)
end

-- Here job_desc holds only what is to change, and job_rec the job as it is.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  return check_time(job_desc)
end
"""


class Fault(NamedTuple):
    message: str
    line: int | None = None


def find_syntax_fault(text: str) -> Fault | None:
    """Compile the script and run none of it: half-typed code must never reach `os.execute`."""
    lua = lua_dialect.runtime(lua_dialect.version_of([text]))
    runtime = lua.LuaRuntime(encoding=None, register_eval=False, register_builtins=False)
    compile_only = runtime.eval(b'function(text) return (select(2, load(text, "=policy", "t"))) end')
    complaint = compile_only(lua_dialect.chunk(text))
    if complaint is None:
        return None
    message = complaint.decode(errors="replace")
    place = re.match(r"policy:(\d+): ", message)
    return Fault(message[place.end() :], int(place[1])) if place else Fault(message)
