import { FORMAT_VERSION, HEAD_BYTES } from "../../algorithms/state-format.js";

/**
 * A value of this size or more is a long log. Only its start is read, other entries are fetched as
 * they are needed, and it is changed in place: a check costs the same however long the log is.
 */
export const LONG_VALUE_BYTES = 4096;

/**
 * Defines `load`, `history`, `encode` and `save`. A state has the cells of the TypeScript, and for its
 * history `oldest` (the first live entry), `stored` (the end of those in Redis) and `ending` (the end
 * of all), each an index as in the TypeScript's array. Entries not yet written are in `added`.
 */
export const stateLua = `
local function load(key, value)
  local state = {
    key = key, value = value, changed = false, ttl = 0,
    blocked = NEVER, stamp = NEVER, spent = 0, first = 0, second = 0, oldest = 1, ending = 1, stored = 1,
  }
  if not value then return state end
  local bytes, version = #value, 0
  if bytes >= ${HEAD_BYTES} then
    version, state.blocked, state.stamp, state.spent, state.first, state.second = decode('<Bddddd', value)
  end
  if version ~= ${FORMAT_VERSION} then
    state.unreadable = true
  elseif bytes > ${HEAD_BYTES} then
    if bytes >= ${LONG_VALUE_BYTES} then state.long, bytes = true, call('STRLEN', key) end
    state.oldest, state.stored = decode('<d', value, ${HEAD_BYTES + 1}), (bytes - ${HEAD_BYTES}) / 8
    state.ending = state.stored
  end
  return state
end

local function history()
  local function entry(state, index)
    if index >= state.stored then return decode('<dd', state.added, 1 + 8 * (index - state.stored)) end
    local offset = ${HEAD_BYTES} + 8 * index - (state.viewAt or 0)
    local view = state.view or state.value
    if offset < 0 or offset + 16 > #view then
      state.viewAt, offset = ${HEAD_BYTES} + 8 * index, 0
      view = call('GETRANGE', state.key, format('%d', state.viewAt), format('%d', state.viewAt + 1023))
      state.view = view
    end
    return decode('<dd', view, offset + 1)
  end
  local function append(state, time, units)
    state.added, state.ending = (state.added or '') .. pack('<dd', time, units), state.ending + 2
  end
  return entry, append
end

local function encode(state)
  local head = pack('<Bddddd', ${FORMAT_VERSION}, state.blocked, state.stamp, state.spent, state.first, state.second)
  local oldest = state.oldest
  if oldest == state.ending then return head end
  if oldest >= state.stored then return head .. pack('<d', 1) .. state.added:sub(1 + 8 * (oldest - state.stored)) end
  local from = ${HEAD_BYTES} + 8 * oldest
  if state.long and oldest * 2 <= state.stored then return head .. pack('<d', oldest), true end
  local kept = state.long and call('GETRANGE', state.key, format('%d', from), '-1') or state.value:sub(from + 1)
  return head .. pack('<d', 1) .. kept .. (state.added or '')
end

local lastTtl, lastTtlText
local function save(state)
  local key, ttl = state.key, state.ttl
  if ttl == 0 then
    state.value = false
    return call('DEL', key)
  end
  if ttl ~= lastTtl then lastTtl, lastTtlText = ttl, format('%d', ttl) end
  local value, headOnly = encode(state)
  if headOnly then
    call('PEXPIRE', key, lastTtlText)
    call('SETRANGE', key, '0', value)
    if state.added then call('APPEND', key, state.added) end
  else
    state.value = value
    call('SET', key, value, 'PX', lastTtlText)
  end
end`;
