import { ENTRY, FORMAT_VERSION, SUMMARY } from "../../algorithms/state-format.js";
import { CLEAR_SPENDING } from "../../algorithms/twin.lua.js";

// The script's statements that move a key's state between Redis and the locals that the twins work on.
// `values[key]` is what was read. Once the state has changed, `edits[key]` is what replaces its summary:
// any new entries, then the new summary. `ttls[key]` is its time to live, negated if Redis has that already.

/**
 * Of a value of this size or more, only the end is read. Older entries are fetched as they are needed,
 * so a check costs the same however long the log is.
 */
export const LONG_VALUE_BYTES = 4096;

const FIELDS = "blocked, stamp, spent, first, second, generation, keptUntil, dead, version";

export const declareState = `
  local key, value, changed, replaced, stored, added, ${FIELDS}
  local view, viewKey, viewAt, compacted
  local edits, ttls = { false }, { false }`;

/** Sets `values`, and `lengths[key]` for each value that was cut short. */
export const readValues = `
  local values, lengths = longLogs == 0 and call('MGET', unpack(keys)) or {}, nil
  for index = 1, longLogs * #keys do
    local ending = redis.pcall('GETRANGE', keys[index], '-${LONG_VALUE_BYTES}', '-1')
    values[index] = #ending > 0 and ending
    if #ending == ${LONG_VALUE_BYTES} then
      lengths = lengths or {}
      lengths[index] = call('STRLEN', keys[index])
    end
  end`;

export const clearState = `
  stored, added, ${FIELDS} = 0, '', NEVER, NEVER, 0, 0, 0, 0, NEVER, 0, ${FORMAT_VERSION}`;

export const loadState = `
  local edit = edits[key]
  value, changed, added = values[key], false, ''
  stored = value and ((lengths and lengths[key] or #value) - ${SUMMARY.bytes}) / ${ENTRY.bytes} or 0
  if edit then
    ${FIELDS} = decode('${SUMMARY.format}', edit, #edit - ${SUMMARY.bytes - 1})
    added = sub(edit, 1, -${SUMMARY.bytes + 1})
  elseif not value then
    ${clearState}
  elseif stored >= 0 and stored % 1 == 0 then
    ${FIELDS} = decode('${SUMMARY.format}', value, #value - ${SUMMARY.bytes - 1})
  else
    version = 0
  end`;

/**
 * A state that is `replaced` has all its entries in `added`, and is written whole.
 * A key that is used again is kept a tenth of its period longer than needed, to save most new expiries.
 * A log is written whole, without its expired entries, only once they are a quarter of it.
 */
export const keepState = `
  if changed then
    local ttl = ttls[key]
    if replaced or reset == 0 then
      values[key], value, stored, dead, keptUntil, replaced = false, false, 0, 0, NEVER, false
      if lengths then lengths[key] = nil end
    end
    if reset == 0 then
      ttl, added, generation = 0, '', 0
      ${CLEAR_SPENDING}
    elseif keptUntil < now + reset or keptUntil > now + reset + per / 10 then
      ttl = value and reset + (per - per % 10) / 10 or reset
      keptUntil = now + ttl
    end
    local summary = pack('${SUMMARY.format}', ${FIELDS})
    edits[key] = added == '' and summary or added .. summary
    ttls[key], changed = ttl or now - keptUntil, false
    if dead * 4 > stored then
      compacted = compacted or {}
      compacted[key] = true
    end
  end`;

const compact = `
  local from = decode('<I4', edit, #edit - 4) * ${ENTRY.bytes}
  local live = from >= offset and '' or
    length and call('GETRANGE', name, format('%d', from), format('%d', offset - 1)) or sub(whole, from + 1, offset)
  edit, whole = live .. sub(edit, 1, -6) .. pack('<I4B', 0, ${FORMAT_VERSION}), false
  edits[index], values[index] = edit, false`;

export const writeValues = `
  local lastTtl, ttlText, offsetTexts = nil, nil, nil
  for index = 1, #keys do
    local edit, name, ttl, whole = edits[index], keys[index], ttls[index], values[index]
    if edit and ttl == 0 then
      values[index], edits[index] = false, false
      call('DEL', name)
    elseif edit then
      local length = lengths and lengths[index]
      local offset = whole and (length or #whole) - ${SUMMARY.bytes}
      if whole and compacted and compacted[index] then
        ${compact}
      end
      if ttl ~= lastTtl and (ttl > 0 or not whole) then lastTtl, ttlText = ttl, format('%d', math.abs(ttl)) end
      if not whole or (ttl > 0 and offset == 0) then
        call('PSETEX', name, ttlText, edit)
      else
        offsetTexts = offsetTexts or { [0] = '0' }
        offsetTexts[offset] = offsetTexts[offset] or format('%d', offset)
        call('SETRANGE', name, offsetTexts[offset], edit)
        if ttl > 0 then call('PEXPIRE', name, ttlText) end
      end
    end
  end`;

/** The value of key `index` as it stands after `writeValues`, unless it was cut short. */
export const WRITTEN_VALUE = `(edits[index] and sub(values[index] or '', 1, -${SUMMARY.bytes + 1}) .. edits[index] or values[index] or '')`;
