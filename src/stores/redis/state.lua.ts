import { ENTRY, FORMAT_VERSION, SUMMARY } from "../../algorithms/state-format.js";
import { CLEAR_SPENDING } from "../../algorithms/twin.lua.js";

// The script's statements that move a key's state between Redis and the locals that the twins work on.
// `values[key]` is what was read. Once the state has changed, `edits[key]` is what replaces its summary:
// any new entries, then the new summary. `offsets[key]` is where that goes, and `ttls[key]` the time to
// live, negated if Redis has that already.

const fields = (count: string): string =>
  `blocked, stamp, spent, first, second, generation, keptUntil, ${count}, dead, version`;
const FIELDS = fields("stored");

export const declareState = `
  local key, value, changed, replaced, added, ${FIELDS}
  local view, viewKey, viewAt, compacted
  local edits, offsets, ttls = { false }, { 0 }, { false }`;

/**
 * Lua hashes every byte that it is given. So where logs are long only their summaries are read, and entries
 * as they are needed: a check then costs the same however long the log is.
 */
export const readValues = `
  local values = longLogs == 0 and call('MGET', unpack(keys)) or {}
  for index = 1, longLogs * #keys do
    local summary = try('GETRANGE', keys[index], '-${SUMMARY.bytes}', '-1')
    values[index] = #summary > 0 and summary
  end`;

export const clearState = `
  added, ${FIELDS} = '', NEVER, NEVER, 0, 0, 0, 0, NEVER, 0, 0, ${FORMAT_VERSION}`;

export const loadState = `
  local edit = edits[key]
  value, added = values[key], ''
  if edit then
    ${FIELDS} = decode('${SUMMARY.format}', edit, #edit - ${SUMMARY.bytes - 1})
    added, stored = sub(edit, 1, -${SUMMARY.bytes + 1}), offsets[key] / ${ENTRY.bytes}
  elseif not value then
    ${clearState}
  elseif #value >= ${SUMMARY.bytes} then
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
    local ttl, needed = ttls[key], now + reset
    if replaced or reset == 0 then
      values[key], value, stored, dead, keptUntil, replaced = false, false, 0, 0, NEVER, false
      if reset == 0 then
        added, generation = '', 0
        ${CLEAR_SPENDING}
      end
    end
    if keptUntil < needed or keptUntil > needed + per / 10 then
      ttl = value and reset + (per - per % 10) / 10 or reset
      keptUntil = now + ttl
    end
    local summary = pack('${SUMMARY.format}', ${fields(`stored + #added / ${ENTRY.bytes}`)})
    edits[key] = added == '' and summary or added .. summary
    offsets[key] = stored * ${ENTRY.bytes}
    ttls[key] = ttl or now - keptUntil
    changed = false
    if dead * 4 > stored then
      compacted = compacted or {}
      compacted[key] = true
    end
  end`;

const compact = `
  local count, expired = decode('<I4I4', edit, #edit - 8)
  local from = expired * ${ENTRY.bytes}
  local live = from < offset and call('GETRANGE', name, format('%d', from), format('%d', offset - 1)) or ''
  edit, offset = live .. sub(edit, 1, -10) .. pack('<I4I4B', count - expired, 0, ${FORMAT_VERSION}), 0
  ttl = math.abs(ttl)`;

export const writeValues = `
  local lastTtl, ttlText, offsetTexts
  for index = 1, #keys do
    local edit = edits[index]
    if edit then
      local name, offset, ttl = keys[index], offsets[index], ttls[index]
      if compacted and compacted[index] and offset > 0 then
        ${compact}
      end
      if ttl > 0 and ttl ~= lastTtl then lastTtl, ttlText = ttl, format('%d', ttl) end
      if ttl == 0 then
        call('DEL', name)
      elseif offset == 0 then
        if ttl > 0 then call('PSETEX', name, ttlText, edit) else call('SETRANGE', name, '0', edit) end
      else
        offsetTexts = offsetTexts or {}
        local offsetText = offsetTexts[offset] or format('%d', offset)
        offsetTexts[offset] = offsetText
        call('SETRANGE', name, offsetText, edit)
        if ttl > 0 then call('PEXPIRE', name, ttlText) end
      end
    end
  end`;
