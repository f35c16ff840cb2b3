-- What a job_submit.lua finds around it. Returns the functions that load a script and call its hooks.
local host = ...

-- A script may replace any global, so these are kept aside.
local error, ipairs, pairs, pcall, select, type = error, ipairs, pairs, pcall, select, type
local load, rawget, setmetatable, tonumber, tostring = load, rawget, setmetatable, tonumber, tostring
local create, resume, getinfo, format = coroutine.create, coroutine.resume, debug.getinfo, string.format
local collectgarbage, sethook, globals, source = collectgarbage, debug.sethook, _G, "=" .. host.name
local is_luajit = jit ~= nil

python, package.loaded.python, package.preload.ffi = nil, nil, nil
table.unpack = table.unpack or unpack
table.pack = function(...) return { n = select("#", ...), ... } end
io.stdout:setvbuf("line")

-- Finding the line ----------------------------------------------------------------------------------------------

local running, heavy_line

local function script_line()
  for level = 0, 200 do
    local frame = getinfo(running, level, "Sl")
    if not frame then return nil end
    if frame.source == source and frame.currentline > 0 then return frame.currentline end
  end
  return nil
end

-- A call that hangs is killed from outside, so it says where it is beforehand. Compiled code would skip the hook.
local next_report, HEAVY_KB = math.huge, 32768
if is_luajit then jit.off() end
local function watch()
  -- Running out of memory leaves no line behind, so it is noted while much is in use.
  if running and collectgarbage("count") > HEAVY_KB then heavy_line = script_line() or heavy_line end
  if host.now() >= next_report then
    local line = script_line()
    if line then
      next_report = host.now() + 0.2
      host.reached(line)
    end
  end
end

-- Programs --------------------------------------------------------------------------------------------------------

-- From a wait status to the three results of Lua 5.2 and later.
local function results(status)
  if status % 128 ~= 0 then return nil, "signal", status % 128 end
  return status == 0 or nil, "exit", math.floor(status / 256)
end

local execute = os.execute
function os.execute(command)
  if command == nil then return execute() end
  local status, _, newer_status = execute(command)
  if is_luajit and not host.takes_execute_as_truth() then return status end
  return results(newer_status or status)
end

-- lupa builds the newer Luas without io.popen.
if not is_luajit then
  local methods, children = getmetatable(io.stdout).__index, setmetatable({}, { __mode = "k" })
  local open, close, close_default = io.open, methods.close, io.close
  function io.popen(command, mode)
    if mode ~= nil and mode ~= "r" and mode ~= "w" then error("bad argument #2 to 'popen' (invalid mode)", 2) end
    local path, opened, wait = host.popen(tostring(command), mode == "w")
    local file, problem = open(path, mode or "r")
    opened()
    if not file then return nil, problem end
    children[file] = wait
    return file
  end
  function methods.close(file)
    local wait = children[file]
    if not wait then return close(file) end
    close(file)
    return results(wait())
  end
  function io.close(file)
    if file then return methods.close(file) end
    return close_default()
  end
  math.pow = math.pow or function(base, power) return base ^ power end -- As most systems build 5.3.
end

local function reporting(blocking)
  return function(...)
    host.reached(script_line())
    return blocking(...)
  end
end
io.popen, os.execute = reporting(io.popen), reporting(os.execute)

function os.exit() error("a policy cannot call os.exit; return slurm.ERROR to refuse a request", 2) end

local function located(problem, line)
  if type(problem) ~= "string" and type(problem) ~= "number" then problem = "an error that is a " .. type(problem) end
  problem = tostring(problem):gsub("^%[workbench%]:%d+: ", "")
  local prefix = host.name .. ":"
  local named = problem:sub(1, #prefix) == prefix and tonumber(problem:match("^(%d+):", #prefix + 1))
  if named then return problem, named end
  return prefix .. (line and line .. ": " or " ") .. problem, line
end

-- A coroutine keeps its stack after an error. Returns a result, or nil, error and line.
local function run(body, ...)
  running, heavy_line, next_report = create(body), nil, host.now() + 0.2
  sethook(running, watch, "", 997)
  local ok, result = resume(running, ...)
  next_report = math.huge
  if ok then return result end
  local line = script_line() or heavy_line
  running = nil
  collectgarbage()
  return nil, located(result, line)
end

-- The slurm table -----------------------------------------------------------------------------------------------

slurm = host.constants
local LEVELS = { [0] = "info", "verbose", "debug", "debug2", "debug3", "debug4" }

local function formatted(...)
  local ok, text = pcall(format, ...)
  if not ok then error(text:gsub("'%?'", "'format'"), 3) end
  return text
end

for _, level in ipairs({ "error", "info", "verbose", "debug", "debug2", "debug3", "debug4" }) do
  slurm["log_" .. level] = function(...) host.log(level, formatted(...)) end
  globals["log_" .. level] = slurm["log_" .. level]
end

function slurm.log(level, text)
  if text == nil then level, text = 0, level end
  level = math.floor(tonumber(level) or 0)
  if level >= 0 then host.log(LEVELS[level] or "debug4", tostring(text)) end
end

function slurm.error(text) host.log("error", tostring(text)) end
function slurm.user_msg(text) host.tell(tostring(text)) end
function slurm.log_user(...) host.tell(formatted(...)) end

function print(...)
  local words = {}
  for index = 1, select("#", ...) do words[index] = tostring((select(index, ...))) end
  host.log("output", table.concat(words, "\t"))
end

-- The seconds that each part counts, by the number of parts.
local CLOCK, AFTER_DAYS = { { 60 }, { 60, 1 }, { 3600, 60, 1 } }, { { 3600 }, { 3600, 60 }, { 3600, 60, 1 } }
local NO_VAL, INFINITE = slurm.NO_VAL, slurm.INFINITE

function slurm.time_str2mins(text)
  text = tostring(text):lower()
  if text == "-1" or text == "infinite" or text == "unlimited" then return INFINITE end
  local days, clock = text:match("^(%d+)%-(.*)$")
  local parts = {}
  for part in ((clock or text) .. ":"):gmatch("(.-):") do
    if not part:match("^%d+$") then return NO_VAL end
    parts[#parts + 1] = tonumber(part)
  end
  local weights, seconds = (days and AFTER_DAYS or CLOCK)[#parts], (tonumber(days) or 0) * 86400
  if not weights then return NO_VAL end
  for index, part in ipairs(parts) do seconds = seconds + part * weights[index] end
  return math.ceil(seconds / 60)
end

-- The queue is fetched only when a call reads it.
local fetched = {}
setmetatable(slurm, {
  __index = function(_, key)
    if type(key) == "string" and key:match("^ESLURM") then
      host.log("error", "slurm." .. key .. " is no error code. It reads as nil, and returning nil accepts")
    end
    if key ~= "jobs" and key ~= "reservations" then return nil end
    fetched[key] = fetched[key] or host.rows(key)
    return fetched[key]
  end,
})

-- require -------------------------------------------------------------------------------------------------------

for index = #host.folders, 1, -1 do
  local folder = host.folders[index]
  package.path = folder .. "/?.lua;" .. folder .. "/?/init.lua;" .. package.path
end

local searchers = package.searchers or package.loaders
searchers[2] = function(name)
  -- A site's script names its own folder, such as /etc/slurm, and its modules now lie beside it.
  local path = package.searchpath(name, package.path)
  for _, folder in ipairs(host.folders) do path = path or package.searchpath(name, folder .. "/?.lua") end
  local text, detail = host.module(name, path)
  if not text and detail then error(detail, 0) end
  if not text then return "\n\tno such file beside the policy or in package.path" end
  local chunk, problem = load(text, "=" .. detail)
  return chunk or error(problem, 0)
end

-- The request ---------------------------------------------------------------------------------------------------

local argv

local function plain(value)
  if type(value) == "string" or type(value) == "number" then return value end
  return nil
end

local environment = setmetatable({}, {
  __index = function(_, name) return (host.getenv(tostring(name))) end,
  __newindex = function(_, name, value)
    if value ~= nil and not plain(value) then error("an environment variable takes a string or nil", 2) end
    host.setenv(tostring(name), value and tostring(value))
  end,
})

local function get(name)
  if name == "environment" then return environment end
  if name == "argv" then return argv end
  return (host.get(tostring(name)))
end

local function set(name, value)
  local problem = host.set(tostring(name), plain(value))
  if problem then error(problem, 3) end
end

-- The 2010 form passes a name, and the 2.2 form a pointer before it.
local POINTER = is_luajit and newproxy() or {}

function _get_job_req_field(first, second)
  if type(first) == "string" then return get(first) end
  return get(second)
end

function _set_job_req_field(first, second, third)
  if type(first) == "string" then set(first, second) else set(second, third) end
end

function _get_part_rec_field(record, name) return record[name] end
_get_job_rec_field = _get_part_rec_field

local function read_only(record, raw)
  return setmetatable(raw, {
    __index = record,
    __newindex = function(_, name) host.log("error", "job_rec." .. tostring(name) .. " cannot be written") end,
  })
end

local function arguments(record, partitions, uid, is_old)
  local job_desc = setmetatable({ job_desc_ptr = is_old and POINTER or nil }, {
    __index = function(_, name) return get(name) end,
    __newindex = function(_, name, value) set(name, value) end,
  })
  local by_name = {}
  for _, partition in ipairs(partitions) do by_name[partition.name] = partition end
  local part_list = is_old and setmetatable(partitions, { __index = by_name }) or by_name
  if not record then return job_desc, part_list, uid end
  return job_desc, read_only(record, { job_rec_ptr = is_old and record or nil }), part_list, uid
end

-- Each returns a code, an error and its line ----------------------------------------------------------------------

local function load_script(text)
  local chunk, problem = load(text, source)
  if not chunk then return 0, located(problem) end
  local result, failure, line = run(chunk)
  if failure then return 0, failure, line end
  if (tonumber(result) or 0) ~= 0 then
    return 0, located("the script returned " .. result .. " as it loaded; end it with `return slurm.SUCCESS`")
  end
  for _, hook in ipairs({ "slurm_job_submit", "slurm_job_modify" }) do
    if type(rawget(globals, hook)) ~= "function" then
      return 0, located("there is no function " .. hook .. "; a policy needs both slurm_job_submit and slurm_job_modify")
    end
  end
  return 0, nil, nil
end

local function call_hook(record, partitions, uid, words, generation)
  local name = record and "slurm_job_modify" or "slurm_job_submit"
  local hook = rawget(globals, name)
  if type(hook) ~= "function" then return 0, located(name .. " is no longer a function") end
  fetched, argv = {}, words and {}
  for index, word in ipairs(words or {}) do argv[index - 1] = word end
  local result, failure, line = run(hook, arguments(record, partitions, uid, generation == "2.2"))
  fetched = {}
  if failure then return 0, failure, line end
  if generation == "2010" and getinfo(hook, "u").nparams == 0 then return 0, nil, nil end
  local code = tonumber(result)
  if not code then host.log("info", name .. " returned no number, which counts as success") end
  if code and not (math.abs(code) < 2 ^ 31) then code = -1 end
  return math.floor((math.modf(code or 0))), nil, nil
end

return load_script, call_hook
