-- Runs a call at most once, and not after its deadline. A call that may be sent again has a marker: a key under
-- which the first run leaves the call's id and its reply. ARGV[2] is that id. ARGV[3] is there if the call may
-- have run before. If it is "stop", a call that has not run never will.
local Wire = require("wire")

local Once = {}

-- As in markers.ts.
local MARKER_MS = "600000"

function Once.mark(marker, reply)
  redis.call("PSETEX", marker, MARKER_MS, ARGV[2] .. reply)
end

-- Returns Redis's time, and the reply if the call must not run. TIME advances inside a script on Redis 7.0,
-- so it is read only here.
function Once.begin(deadline, marker)
  local clock = redis.call("TIME")
  local micros = clock[2] + 0.0
  local now = clock[1] * 1000.0 + (micros - micros % 1000) / 1000
  if marker and ARGV[3] then
    local earlier = redis.call("GET", marker)
    if earlier and earlier:sub(1, #ARGV[2]) == ARGV[2] then return now, earlier:sub(#ARGV[2] + 1) end
    if ARGV[3] == "stop" and now <= deadline then
      Once.mark(marker, struct.pack(Wire.CLOCK, now))
      deadline = 0
    end
  end
  return now, now > deadline and struct.pack(Wire.CLOCK, now)
end

return Once
