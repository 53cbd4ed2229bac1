import { hasCode, messageOf } from "../protocol/faults.js";
import type { Key } from "../types.js";
import { type Adapter, endpointOf } from "./adapter.js";
import { slotOf } from "./slot.js";

/** Knows the address that serves a key. In a cluster it starts from the user's map of the slots, and learns from MOVED. */
export class Router {
  readonly #adapter: Adapter;
  readonly #slots = new Map<number, string>();
  #turn = 0;

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  slotOf([key]: readonly Key[]): number {
    return key !== undefined && this.#adapter.isCluster ? slotOf(Buffer.from(key)) : 0;
  }

  /** Undefined until the user's client has found its servers. */
  addressOf(slot: number): string | undefined {
    const address = this.#slots.get(slot) ?? this.#adapter.locate(slot);
    // A closed client forgets its nodes, and its holds must still be released.
    if (address !== undefined && this.#adapter.isCluster) this.#slots.set(slot, address);
    return address;
  }

  /** Where a MOVED or an ASK points. */
  redirect(slot: number, from: string, error: unknown): string | undefined {
    if (!this.#adapter.isCluster || !hasCode(error, "MOVED", "ASK")) return undefined;
    const target = messageOf(error).split(" ")[2] ?? "";
    // A node that does not know its peer's host leaves it out.
    const address = this.#adapter.translate(target.startsWith(":") ? `${endpointOf(from).host}${target}` : target);
    if (hasCode(error, "MOVED")) this.#slots.set(slot, address);
    return address;
  }

  /** That address may no longer serve the slot. Any other node will say where it is now. */
  doubt(slot: number, address: string, error: unknown): void {
    if (!this.#adapter.isCluster) return this.#adapter.doubt?.(error);
    const others = this.#adapter.addresses().filter((other) => other !== address);
    if (others.length > 0) this.#slots.set(slot, others[this.#turn++ % others.length] as string);
  }
}
