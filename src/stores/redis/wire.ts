// The script's argument is JSON, which clients send faster than bytes: [whether any key may hold a long
// log, actions, steps]. An action is what steps share: [verb, how many steps follow in the list,
// algorithm code, queues, limit, period, capacity, slice, amount]. Its reply is bytes: a VERDICT for
// each step, then any SNAPSHOTs. Formats are those of Lua's `struct`.

/** A step is its action's number times this, plus its key's number. Both count from 1. */
export const ACTION_FACTOR = 4096;
/** What is left, the reset time, and the delay or the negated retry time. */
export const VERDICT = { format: "ddd", bytes: 24 };
/** Key number, the time, and the length of the stored state that follows. */
export const SNAPSHOT = { format: "<HdH", bytes: 12 };

/** What is left of a key that holds something which this release cannot read. */
export const UNREADABLE = -2;
