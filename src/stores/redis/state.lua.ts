import { ENTRY, FORMAT_VERSION, STORED_HEAD } from "../../algorithms/state-format.js";

// The script's statements that move a key's state between Redis and the locals that the twins work on.
// `values[key]` is what was read. Once the state has changed, `edits[key]` is its new head followed by
// any new entries, and `ttls[key]` its time to live: negated if Redis already has that expiry.

/**
 * A value of this size or more is a long log. Only its start is read, other entries are fetched as they
 * are needed, and it is changed in place: a check costs the same however long the log is.
 */
export const LONG_VALUE_BYTES = 4096;

const HEAD = STORED_HEAD.bytes;
const FIELDS = "version, blocked, stamp, spent, first, second, keptUntil, dead";

export const declareState = `
  local key, value, changed, stored, added, slack, ${FIELDS}
  local view, viewKey, viewAt
  local edits, ttls = { false }, { false }`;

/** Sets `values`, and `lengths[key]` for each value that was cut short. */
export const readValues = `
  local values, lengths = longLogs == 0 and call('MGET', unpack(keys)) or {}, nil
  for index = 1, longLogs * #keys do
    local start = redis.pcall('GETRANGE', keys[index], '0', '${LONG_VALUE_BYTES - 1}')
    values[index] = #start > 0 and start
    if #start == ${LONG_VALUE_BYTES} then
      lengths = lengths or {}
      lengths[index] = call('STRLEN', keys[index])
    end
  end`;

export const clearState = `
  added, ${FIELDS} = '', ${FORMAT_VERSION}, NEVER, NEVER, 0, 0, 0, NEVER, 0`;

export const loadState = `
  local edit = edits[key]
  value, changed, stored, added, slack = values[key], false, 0, '', (per - per % 100) / 100
  if value then stored = ((lengths and lengths[key] or #value) - ${HEAD}) / ${ENTRY.bytes} end
  if edit then
    ${FIELDS} = decode('${STORED_HEAD.format}', edit)
    added = sub(edit, ${HEAD + 1})
  elseif not value then
    ${clearState}
  elseif stored >= 0 and stored % 1 == 0 then
    ${FIELDS} = decode('${STORED_HEAD.format}', value)
  else
    version = 0
  end`;

/** A key is kept up to 1% of its period longer than needed, so a busy key seldom needs a new expiry. */
export const keepState = `
  if changed then
    local ttl = ttls[key]
    if reset == 0 then
      ttl, keptUntil = 0, NEVER
    elseif keptUntil < now + reset or keptUntil > now + reset + slack then
      ttl, keptUntil = reset + slack, now + reset + slack
    end
    edits[key] = pack('${STORED_HEAD.format}', ${FIELDS}) .. added
    ttls[key], changed = ttl or now - keptUntil, false
  end`;

/** Short logs drop their expired entries whenever they grow; long ones only once half have expired. */
const writeWithEntries = `
  local head, from = sub(edit, 1, ${HEAD}), ${HEAD} + decode('<I4', edit, ${HEAD - 3}) * ${ENTRY.bytes}
  local length = lengths and lengths[index]
  if length and from * 2 <= length then
    call('PEXPIRE', name, ttlText)
    call('SETRANGE', name, '0', head)
    if #edit > ${HEAD} then call('APPEND', name, sub(edit, ${HEAD + 1})) end
  else
    local live = length and call('GETRANGE', name, format('%d', from), '-1') or sub(values[index], from + 1)
    if from > ${HEAD} then head = sub(head, 1, -5) .. pack('<I4', 0) end
    values[index], edits[index] = head .. live .. sub(edit, ${HEAD + 1}), false
    call('PSETEX', name, ttlText, values[index])
  end`;

export const writeValues = `
  local lastTtl, ttlText
  for index = 1, #keys do
    local edit = edits[index]
    if edit then
      local name, ttl = keys[index], ttls[index]
      if ttl < 0 and #edit == ${HEAD} then
        call('SETRANGE', name, '0', edit)
      elseif ttl == 0 then
        values[index], edits[index] = false, false
        call('DEL', name)
      else
        if ttl ~= lastTtl then lastTtl, ttlText = ttl, format('%d', ttl < 0 and -ttl or ttl) end
        if values[index] and #values[index] > ${HEAD} then
          ${writeWithEntries}
        else
          call('PSETEX', name, ttlText, edit)
        end
      end
    end
  end`;

/** The value of key `index` as it stands after `writeValues`, unless it is a long log. */
export const WRITTEN_VALUE = `(edits[index] and edits[index] .. sub(values[index] or '', ${HEAD + 1}) or values[index] or '')`;
