import { arithmeticLua } from "../../algorithms/arithmetic.lua.js";
import { judgeLua } from "../../algorithms/judge.lua.js";
import { FORMAT_VERSION } from "../../algorithms/state-format.js";
import { Verb } from "../store.js";
import {
  clearState,
  declareState,
  keepState,
  LONG_VALUE_BYTES,
  loadState,
  readValues,
  WRITTEN_VALUE,
  writeValues,
} from "./state.lua.js";
import { ACTION_FACTOR, SNAPSHOT, UNREADABLE, VERDICT } from "./wire.js";

const runStep = `
  local cost, commit, left, wait = amount, verb == ${Verb.Charge} and not vetoed, ${UNREADABLE}, 0
  if verb == ${Verb.Reset} then
    ${clearState}
    values[key], value, changed = false, false, true
    if lengths then lengths[key] = nil end
  elseif verb == ${Verb.Block} and version == ${FORMAT_VERSION} then
    blocked, cost, changed = amount > 0 and now + amount or NEVER, 0, true
  end
  if version == ${FORMAT_VERSION} then
    ${judgeLua}
  end
  local last = 3 * step
  figures[last - 2] = left
  figures[last - 1] = reset
  figures[last] = wait`;

/**
 * Most lists pass, so their charges are made at once. At a denial the values that the list has changed
 * are put back, and it runs again, vetoed, for its figures.
 */
const runSteps = `
  local action, verb, following, code, queues, limit, per, capacity, slice, amount
  local step, reset, listStart, undo, vetoed = 1, 0, nil, nil, false
  while step <= stepCount do
    local stepKey = steps[step] % ${ACTION_FACTOR}
    if steps[step] - stepKey ~= action then
      action = steps[step] - stepKey
      verb, following, code, queues, limit, per, capacity, slice, amount = unpack(actions[action / ${ACTION_FACTOR}])
    end
    if stepKey ~= key or following > 0 then
      ${keepState}
      key = stepKey
      ${loadState}
    end
    if following > 0 and not vetoed then
      listStart, undo = listStart or step, undo or {}
      local slot = 3 * (step - listStart)
      undo[slot + 1], undo[slot + 2], undo[slot + 3] = key, edits[key] or false, ttls[key] or false
    end
    ${runStep}
    local failed = verb == ${Verb.Charge} and (wait < 0 or left < 0 or vetoed)
    if failed and listStart and not vetoed then
      for slot = 0, 3 * (step - listStart - 1), 3 do
        edits[undo[slot + 1]], ttls[undo[slot + 1]] = undo[slot + 2], undo[slot + 3]
      end
      step, vetoed = listStart, true
    else
      if failed then
        denied = denied or {}
        denied[key] = true
      end
      if following == 0 then listStart, vetoed = nil, false end
      step = step + 1
    end
  end
  ${keepState}`;

const addSnapshots = `
  local parts = { reply }
  for index in pairs(denied) do
    local written = not (lengths and lengths[index]) and ${WRITTEN_VALUE}
    if written and #written < ${LONG_VALUE_BYTES} then
      parts[#parts + 1] = pack('${SNAPSHOT.format}', index, now, #written) .. written
    end
  end`;

/**
 * Runs a batch of step lists in order, each all or nothing, with one read and at most one write a key.
 * TIME is read once, since it advances inside a script on Redis 7.0.
 */
export const SCRIPT = `
  local call, pack, decode, format, sub = redis.call, struct.pack, struct.unpack, string.format, string.sub
  local keys, unpack, NEVER = KEYS, unpack, -1 / 0
  local clock = call('TIME')
  local micros = clock[2] + 0
  local now = clock[1] * 1000 + (micros - micros % 1000) / 1000
  ${arithmeticLua}
  local longLogs, actions, steps = unpack(cjson.decode(ARGV[1]))
  local stepCount = #steps
  ${readValues}
  ${declareState}
  local figures, denied = { 0, 0, 0 }, nil
  ${runSteps}
  ${writeValues}
  local reply = pack('<' .. string.rep('${VERDICT.format}', stepCount), unpack(figures))
  if not denied then return reply end
  ${addSnapshots}
  return table.concat(parts)`.replace(/\n\s+/g, "\n");
