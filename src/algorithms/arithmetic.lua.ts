import { EXACT_BELOW } from "./arithmetic.js";

/** Defines `divide`, which returns both results. Lua has no big integers, so it multiplies bit by bit. */
export const arithmeticLua = `
local function divide(a, b, add, divisor)
  local sum = a * b + add
  if sum < ${EXACT_BELOW} then
    local rest = sum % divisor
    return (sum - rest) / divisor, rest
  end
  if b > a then a, b = b, a end
  local rest, partRest = add % divisor, a % divisor
  local whole, partWhole = (add - rest) / divisor, (a - partRest) / divisor
  while b > 0 do
    if b % 2 == 1 then
      b, whole, rest = b - 1, whole + partWhole, rest + partRest
      if rest >= divisor then whole, rest = whole + 1, rest - divisor end
    end
    b, partWhole, partRest = b / 2, partWhole * 2, partRest * 2
    if partRest >= divisor then partWhole, partRest = partWhole + 1, partRest - divisor end
  end
  return whole, rest
end`;
