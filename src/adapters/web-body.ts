import { bodyOverCeiling, valuesInBody } from "../http/keys/body-values.js";
import type { Field } from "../http/keys/field.js";
import { UnreadableRequest } from "../http/keys/unreadable.js";

type Bytes = Uint8Array<ArrayBuffer>;

const copies = new WeakMap<Request, Promise<Bytes>>();
const utf8 = new TextDecoder();

/**
 * With a `Blob` in its place, a rule by a field of the body serves about 15% fewer requests on Node.
 * `concatBytes` takes each chunk as an argument, so a body of very many chunks would overflow the stack.
 */
function joined(chunks: Bytes[], length: number): Bytes {
  const whole = new Uint8Array(length);
  let at = 0;
  for (const chunk of chunks) {
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}

async function copyOf(request: Request, maxBytes: number): Promise<Bytes> {
  if (Number(request.headers.get("content-length")) > maxBytes) throw bodyOverCeiling(maxBytes);
  const reader = (request.clone().body as ReadableStream<Bytes>).getReader();
  const chunks: Bytes[] = [];
  for (let bytes = 0; ; ) {
    const { done, value } = await reader.read().catch(() => {
      throw new UnreadableRequest("The body broke off.");
    });
    if (done) return joined(chunks, bytes);
    bytes += value.length;
    chunks.push(value);
    if (bytes <= maxBytes) continue;
    reader.cancel().catch(() => {});
    throw bodyOverCeiling(maxBytes);
  }
}

/** Reads a copy of the body, so that the handler can still read its own. `undefined` if the app has used it up. */
export async function webBodyValues(
  request: Request,
  field: Field,
  maxBytes: number,
): Promise<string[] | undefined> {
  if (!copies.has(request)) {
    if (request.bodyUsed) return undefined;
    if (!request.body) return [];
    copies.set(request, copyOf(request, maxBytes));
  }
  const body = (await copies.get(request)) as Bytes;
  const type = request.headers.get("content-type") ?? undefined;
  const text = utf8.decode(body);
  if (!type || !/multipart\//i.test(type)) return valuesInBody(text, type, [field])[0];
  if (/^\s*[{[]/.test(text)) throw new UnreadableRequest("The body is JSON, and its type says multipart.");
  const form = await new Response(body, { headers: { "content-type": type } }).formData().catch(() => {
    throw new UnreadableRequest("The body is not valid multipart form data.");
  });
  return field.inForm(form);
}
