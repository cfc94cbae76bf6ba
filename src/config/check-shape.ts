import * as v from "valibot";
import { badValue, OptionError, type Place } from "../options/option-error.js";
import { type PolicyFile, policySchema } from "./schema.js";

const MAY_HOLD_SECRETS: Place = ["store", "jwt", "alerts"];

interface Located {
  issue: v.GenericIssue;
  place: Place;
}

/** Of a union's alternatives, the one that got furthest is the one that the author meant. */
function deepest(issue: v.GenericIssue, above: Place): Located {
  const place = [...above, ...(issue.path ?? []).map(({ key }) => key as string | number)];
  const inner = (issue.issues ?? []).map((alternative) => deepest(alternative, place));
  return inner.reduce((best, next) => (next.place.length > best.place.length ? next : best), {
    issue,
    place,
  });
}

/** Checks the file's data against the schema, and turns its quoted numbers into numbers. */
export function checkShape(data: unknown): PolicyFile {
  const result = v.safeParse(policySchema, data, { abortEarly: true });
  if (result.success) return result.output;
  const { issue, place } = deepest(result.issues[0], []);
  const shown = typeof issue.input === "string" && MAY_HOLD_SECRETS.includes(place[0]) ? "…" : issue.input;
  if (issue.type !== "strict_object") throw badValue(place, shown, issue.message);
  if (issue.expected === "never") throw new OptionError(place, `is not known. ${issue.message}`);
  throw badValue(place, shown, `Give keys with values. ${issue.message}`);
}
