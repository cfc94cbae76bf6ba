/** FNV-1a over UTF-16 code units, with a last mix so that every bit counts. It places stored keys, so it never changes. */
export function keyHash(key: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}
