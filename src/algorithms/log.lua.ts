import { log } from "./log.js";
import { ENTRY, SUMMARY } from "./state-format.js";
import { CLEAR_SPENDING, type Twin } from "./twin.lua.js";

// `first` is the newest entry's units and `second` the oldest entry's time. The history is `stored`
// entries in Redis, of which `value` may hold the last, then those packed in `added`. The first `dead`
// of them have expired.
const ENTRY_COUNT = `stored + #added / ${ENTRY.bytes}`;

/** Sets the locals `entryAt` and `units` to entry number `index`, counted from 0. */
const readEntry = (index: string): string => `
  local source, offset = added, (${index} - stored) * ${ENTRY.bytes}
  if offset < 0 then source, offset = value, offset + #value - ${SUMMARY.bytes} end
  if offset < 0 then
    offset = ${index} * ${ENTRY.bytes}
    if viewKey ~= key or offset < viewAt or offset >= viewAt + #view then
      local span = viewKey == key and ${64 * ENTRY.bytes} or ${3 * ENTRY.bytes}
      viewKey, viewAt = key, offset
      view = call('GETRANGE', keys[key], format('%d', offset), format('%d', offset + span - 1))
    end
    source, offset = view, offset - viewAt
  end
  local entryAt, units = decode('${ENTRY.format}', source, 1 + offset)`;

export const logTwin: Twin = {
  code: log.code,

  spent: `
    if second <= now - per and spent > 0 then
      local count = ${ENTRY_COUNT}
      changed = true
      if stamp <= now - per then
        ${CLEAR_SPENDING}
        dead = count
      else
        second = stamp
        while dead < count do
          ${readEntry("dead")}
          if entryAt > now - per then
            second = entryAt
            break
          end
          spent, dead = spent - units, dead + 1
        end
      end
    end
    used = spent`,

  drainedAt: `
    local excess = spent - target
    if excess == 1 then
      time = second + per
    else
      time = stamp + per
      for index = dead, ${ENTRY_COUNT} - 1 do
        ${readEntry("index")}
        excess = excess - units
        if excess <= 0 then
          time = entryAt + per
          break
        end
      end
    end`,

  restoredAt: "time = stamp + per",

  spend: `
    local latest = now > stamp and now or stamp
    if stamp < latest - latest % slice and spent > 0 then
      added, first = added .. pack('${ENTRY.format}', stamp, first), 0
    end
    if first == spent then second = latest end
    stamp, first, spent = latest, first + cost, spent + cost`,

  // Unless it only lessens the newest entry, a refund writes the log anew.
  refund: `
    if ticketAt == stamp and first > amount and ticketAt > now - per then
      first, spent = first - amount, spent - amount
    elseif ticketAt > now - per and spent > 0 then
      local live, count, toTake = {}, ${ENTRY_COUNT}, amount
      for index = dead, count do
        local time, size = stamp, first
        if index < count then
          ${readEntry("index")}
          time, size = entryAt, units
        end
        if time >= ticketAt and time - ticketAt <= per / 100 then
          local taken = math.min(toTake, size)
          size, spent, toTake = size - taken, spent - taken, 0
        end
        if size > 0 then live[#live + 1] = pack('${ENTRY.format}', time, size) end
      end
      if #live == 0 then
        ${CLEAR_SPENDING}
      else
        second = decode('${ENTRY.format}', live[1])
        stamp, first = decode('${ENTRY.format}', table.remove(live))
      end
      added, stored, dead, replaced = table.concat(live), 0, 0, true
    end`,
};
