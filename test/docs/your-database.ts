// What the example of a store takes from its reader's database.
const items = new Map<string, { value: Buffer; version: number }>();

export const read = async (key: string) => items.get(key);
export const time = async () => Date.now();
export const close = () => items.clear();

export async function swap(key: string, version: unknown, value: Buffer) {
  const stored = items.get(key)?.version;
  if (stored === version) items.set(key, { value, version: (stored ?? 0) + 1 });
  return stored === version;
}
