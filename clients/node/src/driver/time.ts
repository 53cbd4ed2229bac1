/** The clock that leases are judged by, and the one timer for all of them. */

const TICK_MS = 10;
/** Timers stand still while the machine sleeps, so none is longer than this. */
const NAP_MS = 1000;
/** More reviews at once would block the event loop, and their requests would live long enough to be costly garbage. */
const MOST_A_TURN = 32;
/** That limit does not hold for reviews that are this late, so a busy event loop cannot fall behind. */
const OVERDUE_MS = 100;
/** A smaller difference between the two clocks is rounding or drift. */
const LEAST_SLEEP_MS = 100;

let wallLead = Date.now() - performance.now();
let sleptMs = 0;

/** Node's monotonic clock stops while the machine sleeps, and a lease does not. The wall clock's jump shows for how long. */
export function now(): number {
  const steady = performance.now();
  const jumpMs = Date.now() - steady - wallLead;
  // A pause between the readings would pass for a jump.
  if (Math.abs(jumpMs) > LEAST_SLEEP_MS) {
    if (performance.now() - steady >= 1) return now();
    wallLead += jumpMs;
    sleptMs += Math.max(0, jumpMs);
  }
  return steady + sleptMs;
}

export interface Item {
  bucket: Set<Item> | undefined;
  review(at: number): void;
}

/** Items wait in buckets by time, so that a short hold sets no timer, and many are due together. */
class Agenda {
  readonly #buckets = new Map<number, Set<Item>>();
  #count = 0;
  #timer: NodeJS.Timeout | undefined;
  #wakeAt = Infinity;

  /** In place of the time that it had. It is reviewed up to 10 ms late, or 100 ms if that is seconds away. */
  plan(item: Item, at: number, present: number): void {
    const step = at - present > 3000 ? TICK_MS * 10 : TICK_MS;
    const tick = (Math.floor(at / step) + 1) * step;
    let bucket = this.#buckets.get(tick);
    if (!bucket) {
      this.#buckets.set(tick, (bucket = new Set()));
      this.#wakeBy(tick, present);
    }
    if (item.bucket) item.bucket.delete(item);
    // A hold keeps the process alive.
    else if (this.#count++ === 0) this.#timer?.ref();
    item.bucket = bucket.add(item);
  }

  drop(item: Item): void {
    if (!item.bucket) return;
    item.bucket.delete(item);
    item.bucket = undefined;
    if (--this.#count === 0) this.#timer?.unref();
  }

  #wakeBy(tick: number, present: number): void {
    const at = Math.min(tick, present + NAP_MS);
    if (at >= this.#wakeAt) return;
    clearTimeout(this.#timer);
    this.#wakeAt = at;
    this.#timer = setTimeout(() => this.#wake(), Math.max(1, Math.ceil(at - present)));
  }

  /** An item that is reviewed plans or drops itself. */
  #wake(): void {
    const present = now();
    let [next, room] = [Infinity, MOST_A_TURN];
    this.#wakeAt = Infinity;
    for (const [tick, bucket] of [...this.#buckets]) {
      // A review can plan its item anew, or another one, so only those that are here now count.
      let left = tick <= present ? bucket.size : 0;
      for (const item of bucket) {
        if (left-- === 0 || (room-- <= 0 && present < tick + OVERDUE_MS)) break;
        this.drop(item);
        item.review(present);
      }
      if (bucket.size > 0) next = Math.min(next, tick);
      else this.#buckets.delete(tick);
    }
    if (next <= present) setImmediate(() => this.#wake());
    else if (next < Infinity) this.#wakeBy(next, present);
    if (this.#count === 0) this.#timer?.unref();
  }
}

export const agenda = new Agenda();

export interface Deferred<T> {
  promise: Promise<T>;
  resolve: (value: T) => void;
  reject: (error: unknown) => void;
}

/** It may be rejected before anybody awaits it, or without. */
export function defer<T>(): Deferred<T> {
  const deferred = {} as Deferred<T>;
  deferred.promise = new Promise((resolve, reject) => Object.assign(deferred, { resolve, reject }));
  deferred.promise.catch(() => undefined);
  return deferred;
}
