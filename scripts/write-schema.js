// Writes policy.schema.json from the schema that checks policy files.
import { writeFileSync } from "node:fs";
import { toJsonSchema } from "@valibot/to-json-schema";
import { policySchema } from "../dist/config/schema.js";

const schema = { title: "Headgate policy", ...toJsonSchema(policySchema, { typeMode: "input" }) };
writeFileSync(new URL("../dist/policy.schema.json", import.meta.url), `${JSON.stringify(schema, null, 2)}\n`);
