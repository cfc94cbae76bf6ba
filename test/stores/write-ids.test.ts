import { expect, test } from "vitest";
import { OpenWrites } from "../../src/stores/optimistic/open-writes.js";
import { WriteIds } from "../../src/stores/optimistic/write-ids.js";

const [NOW, UNTIL] = [1000, 31_000];

function shard() {
  const open = new OpenWrites();
  const ids = new WriteIds(open);
  function send(key, stored = []) {
    const write = { mark: { key, id: ids.next(key, stored, UNTIL) } };
    open.add(write);
    return write;
  }
  return { open, ids, send };
}

test("a write's id differs from those of its key's open writes, and from those stored there", () => {
  const { open, send } = shard();
  const [first, second] = [send("a"), send("a")];
  open.close(first);
  const third = send("a", [first.mark.id]);
  expect([first, second, third].map(({ mark }) => mark.id[0])).toEqual([UNTIL, UNTIL + 1, UNTIL + 2]);
});

test("an instance keeps its own id in a key only while that key's write is open, and keeps other instances' ids", () => {
  const { open, ids, send } = shard();
  const [own, elsewhere, other] = [send("a"), send("b"), shard().send("a")];
  const stored = [own.mark.id, other.mark.id];
  expect(elsewhere.mark.id).toEqual(own.mark.id);
  expect(ids.toKeep("a", stored, NOW)).toEqual(stored);
  expect([open.close(own), open.close(own)]).toEqual([true, false]);
  expect(ids.toKeep("a", stored, NOW)).toEqual([other.mark.id]);
  expect(open.all()).toEqual([elsewhere]);
});
