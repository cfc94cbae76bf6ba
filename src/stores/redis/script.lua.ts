import { judgeLua } from "../../algorithms/judge.lua.js";
import { Verb } from "../store.js";
import { LONG_VALUE_BYTES, stateLua } from "./state.lua.js";
import { HEAD, RATE, SNAPSHOT, STEP, UNREADABLE, VERDICT } from "./wire.js";

/**
 * Runs a batch of step lists in order, each all or nothing, with one read and at most one write a key.
 * TIME is read once, since it advances inside a script on Redis 7.0.
 */
export const SCRIPT = `
local call, pack, decode, floor, format = redis.call, struct.pack, struct.unpack, math.floor, string.format
local keys, input, NEVER = KEYS, ARGV[1], -1 / 0
local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)
${stateLua}
${judgeLua}

local rateCount, longLogs, at = decode('${HEAD.format}', input)
local rates = {}
for index = 1, rateCount do
  local code, queues, limit, per, capacity, slice
  code, queues, limit, per, capacity, slice, at = decode('${RATE.format}', input, at)
  local spent, drainedAt, restoredAt, spend = algorithm(code)
  rates[index] = {
    limit = limit, per = per, capacity = capacity, slice = slice, queues = queues == 1,
    spent = spent, drainedAt = drainedAt, restoredAt = restoredAt, spend = spend,
  }
end

local states = longLogs == 0 and call('MGET', unpack(keys)) or {}
for index = 1, #keys do
  local value = states[index]
  if longLogs == 1 then
    value = redis.pcall('GETRANGE', keys[index], '0', '${LONG_VALUE_BYTES - 1}')
    if #value == 0 then value = false end
  end
  states[index] = load(keys[index], value)
end

local reply, count, inputBytes = {}, 0, #input
local commit, unjudged, denied = true, 0, nil
while at <= inputBytes do
  local listAt = at
  local verb, following, rateNumber, keyNumber, amount
  verb, following, rateNumber, keyNumber, amount, at = decode('${STEP.format}', input, at)
  if unjudged == 0 then
    commit = true
    for ahead = 0, following > 0 and following or -1 do
      local stepVerb, _, stepRate, stepKey, cost = decode('${STEP.format}', input, listAt + ahead * ${STEP.bytes})
      local state = states[stepKey]
      if stepVerb == ${Verb.Charge} and (state.unreadable or judge(state, rates[stepRate], cost, false) ~= 0) then
        commit = false
        break
      end
    end
  end
  unjudged = following

  local state = states[keyNumber]
  if verb == ${Verb.Reset} then
    state = load(state.key, false)
    states[keyNumber], state.changed = state, true
  end
  count = count + 1
  if state.unreadable then
    reply[count] = pack('${VERDICT.format}', ${UNREADABLE}, 0, 0, 0)
  else
    if verb == ${Verb.Block} then
      state.blocked, state.changed, amount = amount > 0 and now + amount or NEVER, true, 0
    end
    local reason, left, reset, wait = judge(state, rates[rateNumber], amount, commit and verb == ${Verb.Charge})
    state.ttl = reset
    reply[count] = pack('${VERDICT.format}', reason, left, reset, wait)
    if verb == ${Verb.Charge} and (reason ~= 0 or not commit) then
      denied = denied or {}
      denied[keyNumber] = true
    end
  end
end

for index = 1, #keys do
  local state = states[index]
  if state.changed then save(state) end
  if denied and denied[index] and not state.long then
    local value = state.value or ''
    count = count + 1
    reply[count] = pack('${SNAPSHOT.format}', index, now, #value) .. value
  end
end
return count == 1 and reply[1] or table.concat(reply)`;
