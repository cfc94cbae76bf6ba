import { BlockList } from "../resilience/block-list.js";
import type { FleetAccess } from "../stores/fleet-access.js";

const nothing = (): void => {};

/** The fleet of a process that shares no store. */
export const loneFleet = (): FleetAccess => ({
  size: 1,
  blocks: new BlockList(Infinity, nothing, nothing),
  stayInTouch: () => undefined,
  publish: async () => {},
  updateRecord: async () => false,
});
