import { randomUUID } from "node:crypto";
import * as v from "valibot";
import { Kind } from "../algorithms/operation.js";
import type { Receipt } from "../algorithms/receipt.js";
import { MAX_JSON_BYTES } from "../api/exchange.js";
import { type Charge, chargeOf } from "../engine/charge.js";
import type { Rule } from "../engine/rule.js";
import { optionsOf } from "../options/limit.js";
import { badValue, OptionError } from "../options/option-error.js";
import type { Check } from "./check-reader.js";

// An id carries all that another instance needs to settle the reservation. Its ticket shows that it is genuine.

export interface Reserved {
  readonly charges: Charge[];
  /** Those that a shadow rule denied, and slots that were lost. A cost may still name them. */
  readonly uncharged: Charge[];
  /** When it was first made, in epoch milliseconds. */
  readonly since: number;
  /** A settlement may cross a threshold, whose event must name the customer. */
  readonly shownKeys: IdContent["shownKeys"];
}

const number = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const CHARGES = v.array(
  v.tuple([
    // The rule's name and kind of key, the limit, and the key.
    ...([v.string(), v.string(), v.unknown(), v.string()] as const),
    // The amount, and the receipt's generation, time and whether it is pending.
    ...([number, v.pipe(v.number(), v.safeInteger()), number, v.boolean()] as const),
  ]),
);
const CONTENT = v.object({
  since: number,
  /** When it was issued without the store, or 0. */
  unwrittenAt: number,
  charges: CHARGES,
  uncharged: CHARGES,
  /** The rule's name, the key as stored, and the key as shown, where those two differ. */
  shownKeys: v.optional(v.array(v.tuple([v.string(), v.string(), v.string()])), []),
});
export type IdContent = v.InferOutput<typeof CONTENT>;

const listOf = (charges: Charge[]): IdContent["charges"] =>
  charges.map(({ of, key, amount, receipt }) => {
    const { generation, at, pending } = receipt as Receipt;
    return [of.rule.name, of.keyKind, optionsOf(of.limit), key, amount, generation, at, pending];
  });

export const shownKeysOf = (checks: readonly Check[]): IdContent["shownKeys"] =>
  checks.flatMap(({ rule, charges: [{ key }], shownKey = key }) =>
    shownKey === key ? [] : [[rule.name, key, shownKey]],
  );

export function idOf({ charges, uncharged, since, shownKeys }: Reserved, unwrittenAt = 0): string {
  const content: IdContent = {
    since,
    unwrittenAt,
    charges: listOf(charges),
    uncharged: listOf(uncharged),
    shownKeys,
  };
  return Buffer.from(JSON.stringify({ nonce: randomUUID(), ...content })).toString("base64url");
}

/** The rest of a body is for the receipts' times, which are not known yet, and for the cost. */
const MAX_ID_BYTES = (MAX_JSON_BYTES * 3) / 4;

/** An id that no body can hold could never be settled. */
export function assertIdFits(charges: Charge[], shownKeys: IdContent["shownKeys"]): void {
  if (idOf({ charges, uncharged: [], since: 0, shownKeys }).length > MAX_ID_BYTES)
    throw new OptionError(
      [],
      `has ${charges.length} limits, whose id would be over ${MAX_ID_BYTES / 1024} KiB. Reserve fewer at once.`,
    );
}

export function readId(id: unknown): IdContent {
  try {
    return v.parse(CONTENT, JSON.parse(Buffer.from(v.parse(v.string(), id), "base64url").toString()));
  } catch {
    throw badValue(["id"], id, "Give the id that /v1/reserve or /v1/renew has answered with, whole.");
  }
}

export function reservedIn(content: IdContent, ruleOf: (name: string, keyKind: string) => Rule): Reserved {
  const { since, shownKeys } = content;
  const [charges, uncharged] = [content.charges, content.uncharged].map((listed) =>
    listed.map(([name, keyKind, limit, key, cost, generation, at, pending]) => {
      const [of] = ruleOf(name, keyKind).overrides.read(limit, ["id"]);
      const shownKey = shownKeys.find(([rule, stored]) => rule === name && stored === key)?.[2];
      return chargeOf(Kind.Reserve, of, key, cost, { generation, at, cost, pending }, shownKey);
    }),
  );
  return { charges, uncharged, since, shownKeys };
}
