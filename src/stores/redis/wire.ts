// The packed argument and reply of the script, as Lua `struct` formats and their sizes in bytes.
// Argument: HEAD, a RATE for each counter, then the STEPs. Reply: a VERDICT a step, then any SNAPSHOTs.

/** The number of rates, and whether any key may hold a long log. */
export const HEAD = { format: "<HB", bytes: 3 };
/** Algorithm code, queues, limit, period, capacity, slice. */
export const RATE = { format: "<BBdddd", bytes: 34 };
/** Verb, the number of steps after this one in its list, rate number, key number, amount. */
export const STEP = { format: "<BHHHd", bytes: 15 };
/** Reason code, remaining, reset, delay or retry. */
export const VERDICT = { format: "<Bddd", bytes: 25 };
/** Key number, the time, and the length of the stored state that follows. */
export const SNAPSHOT = { format: "<HdH", bytes: 12 };

/** The reason code of a step whose key holds something that this release cannot read. */
export const UNREADABLE = 255;
