// Adds to dist what the compiler does not: policy.schema.json, and the command's right to run.
import { chmodSync, writeFileSync } from "node:fs";
import { toJsonSchema } from "@valibot/to-json-schema";
import { policySchema } from "../dist/config/schema.js";

const dist = new URL("../dist/", import.meta.url);
const schema = { title: "Headgate policy", ...toJsonSchema(policySchema, { typeMode: "input" }) };
writeFileSync(new URL("policy.schema.json", dist), `${JSON.stringify(schema, null, 2)}\n`);
chmodSync(new URL("cli/main.js", dist), 0o755);
