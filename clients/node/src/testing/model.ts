/** The server's rules for one request at one instant, in memory. */

import { identityOf } from "../protocol/terms.js";
import type { Key } from "../types.js";

/** The reply of a conversion or a LOCK.AWAIT that must wait. */
export const NOT_YET = Symbol("not yet");
const FLAGS = ["WHY", "SHARED", "SEATS", "KEEPALIVE", "LEGACY", "UPTO", "NOW"];

export class Request {
  readonly verb: string;
  readonly keys: string[];
  readonly owner: string;
  readonly ms: number;
  readonly options = new Map<string, string[]>();
  readonly write: Key[];

  constructor(name: string, args: Key[]) {
    const words = [...args];
    const next = (): string => String(words.shift());
    this.verb = name.replace(/^LOCK\.M?/, "");
    this.keys = words.splice(0, name.startsWith("LOCK.M") ? Number(next()) : 1).map(identityOf);
    const owner = /RENEW|RELEASE|CONVERT|EXEC/.test(name) ? next() : undefined;
    this.ms = /ACQUIRE|RENEW|AWAIT/.test(name) ? Number(next()) : 0;
    while (words.length > 0 && (this.verb !== "EXEC" || words[0] === "FENCE")) {
      const option = next();
      const count = option === "HOLDING" ? Number(next()) : option === "REPLYTO" ? 2 : Number(!FLAGS.includes(option));
      this.options.set(option, words.splice(0, count).map(String));
    }
    this.owner = owner ?? this.text("OWNER");
    this.write = words;
  }

  text(name: string): string {
    return this.options.get(name)?.[0] ?? "";
  }

  number(name: string, otherwise: number): number {
    return this.options.has(name) ? Number(this.text(name)) : otherwise;
  }
}

/** It holds a lock, or waits for one. */
class Party {
  limit: number;
  fence = 0;
  deadline = 0;
  keptUntil = 0;
  readonly seats: number[] = [];
  readonly entries = new Set<string>();

  constructor(
    readonly request: Request,
    readonly since: number,
    readonly weight = request.number("WEIGHT", 1),
    readonly owner = request.owner,
  ) {
    this.limit = request.options.has("SHARED") ? Infinity : request.number("LIMIT", 1);
  }
}

export class Model {
  readonly holds = new Map<string, Party[]>();
  readonly #queue = new Map<string, Party>();
  #lastFence = 0;
  #now = 0;

  /** Gives undefined for a guarded write that may run. */
  run(request: Request, now: number): unknown {
    this.#now = now;
    const { verb, keys, owner } = request;
    const isOwn = (it: Party): boolean =>
      it.owner === owner && it.deadline > now && it.fence === request.number("FENCE", it.fence);
    const holds = keys.flatMap((key) => this.#holdsOf(key).filter(isOwn));
    const hold = holds.length === keys.length ? holds[0] : undefined;
    if (verb === "ACQUIRE") return this.#acquire(request, hold);
    if (verb === "RENEW") return hold ? this.#renew(hold, request.ms) : 0;
    if (verb === "RELEASE") return this.#release(request, holds);
    if (verb === "INFO") return this.#info(keys[0] ?? "");
    if (verb === "AWAIT") return this.#await(request);
    if (!hold) return new Error("LOCKLOST the owner does not hold this lock");
    return verb === "CONVERT" ? this.#convert(request, hold) : undefined;
  }

  #holdsOf(key = ""): Party[] {
    return this.holds.get(key)?.filter((it) => Math.max(it.deadline, it.keptUntil) > this.#now) ?? [];
  }

  #renew(hold: Party, ttlMs: number): number {
    const cap = hold.since + hold.request.number("MAXHOLD", Infinity);
    hold.deadline = Math.max(hold.deadline, Math.min(this.#now + ttlMs, cap));
    return Math.floor(hold.deadline - this.#now);
  }

  #acquire(request: Request, own: Party | undefined): unknown {
    const [hold, { options, keys, ms }] = [own ?? new Party(request, this.#now), request];
    if (!own) {
      if (
        ms < 1 ||
        hold.weight < 1 ||
        hold.weight > hold.limit ||
        (options.has("KEEPALIVE") && !options.has("MAXHOLD"))
      ) {
        return new Error("ERR the ttl must be positive, the weight from 1 to the limit, and KEEPALIVE needs MAXHOLD");
      }
      const reason = this.#obstacle(hold);
      if (reason) return this.#refuse(hold, new Error(`LOCKBUSY ${reason} retry=0 waiters=0`));
      this.#queue.delete(hold.owner);
      hold.fence = ++this.#lastFence;
      hold.keptUntil = this.#now + request.number("MINHOLD", 0);
      const taken = this.#holdsOf(keys[0]).flatMap((it) => it.seats);
      for (let seat = 0; options.has("SEATS") && hold.seats.length < hold.weight; seat++) {
        if (!taken.includes(seat)) hold.seats.push(seat);
      }
      for (const key of keys) this.holds.set(key, [...this.#holdsOf(key), hold]);
    }
    hold.entries.add(request.text("ENTRY"));
    return [hold.owner, hold.fence, this.#renew(hold, ms), hold.seats];
  }

  /** Whether there is room for it beside those holds that count. */
  #fits(party: Party, counts: (it: Party) => boolean = () => true): boolean {
    return party.request.keys.every((key) => {
      const crowd = [party, ...this.#holdsOf(key).filter((it) => it.owner !== party.owner && counts(it))];
      const weight = crowd.reduce((sum, it) => sum + it.weight, 0);
      return crowd.every((it) => weight <= it.limit);
    });
  }

  #obstacle(party: Party): string | undefined {
    if (!this.#fits(party)) return this.#fits(party, (it) => it.deadline > this.#now) ? "minhold" : "held";
    const first = [...this.#queue.values()].find((it) =>
      it.request.keys.some((key) => party.request.keys.includes(key)),
    );
    return first && first.owner !== party.owner ? "queue" : undefined;
  }

  /** Gives a request that waits its place in the queue, unless its wait could never end. */
  #refuse(party: Party, refusal: unknown): unknown {
    if (!party.request.options.has("WAIT") || this.#queue.has(party.owner)) return refusal;
    // A waiter is stuck if it does not fit beside the holds that stuck waiters are inside.
    let stuck = [...this.#queue.values(), party];
    for (let count = 0; count !== stuck.length;) {
      const kept = stuck.flatMap((it) => [it.owner, ...(it.request.options.get("HOLDING") ?? [])]);
      [count, stuck] = [stuck.length, stuck.filter((it) => !this.#fits(it, (hold) => kept.includes(hold.owner)))];
    }
    if (stuck.includes(party)) return new Error("LOCKDEADLOCK this request waits for holds that wait for it");
    this.#queue.set(party.owner, party);
    return refusal;
  }

  #convert(request: Request, hold: Party): unknown {
    const wanted = new Party(request, this.#now, hold.weight);
    if (wanted.limit < hold.limit) {
      if (!this.#fits(wanted)) return this.#refuse(wanted, NOT_YET);
      hold.fence = ++this.#lastFence;
    }
    this.#queue.delete(hold.owner);
    hold.limit = wanted.limit;
    return hold.fence;
  }

  #release(request: Request, own: Party[]): number {
    this.#queue.delete(request.owner);
    const holds = own.filter((it) => it.entries.has(request.text("ENTRY")));
    for (const hold of holds) {
      if (request.options.has("ENTRY")) hold.entries.delete(request.text("ENTRY"));
      else hold.deadline = 0;
      if (request.options.has("NOW")) hold.keptUntil = 0;
    }
    return holds.length;
  }

  #await(request: Request): unknown {
    const isThere = this.#holdsOf(request.keys[0]).some(
      ({ deadline, fence }) =>
        deadline > this.#now && fence > request.number("AFTER", 0) && fence === request.number("ENDED", fence),
    );
    return isThere === request.options.has("AFTER") ? 1 : NOT_YET;
  }

  #info(key: string): unknown {
    const describe = ({ owner, fence, seats, weight, ...it }: Party): object => ({
      ...{ owner, fence, seats, weight, meta: it.request.text("META"), limit: it.limit === Infinity ? null : it.limit },
      ...{ age: Math.floor(this.#now - it.since), waited: Math.floor(this.#now - it.since) },
      ttl: Math.floor(Math.max(it.deadline, it.keptUntil) - this.#now),
      state: it.deadline > this.#now ? "held" : "minhold",
    });
    const holders = this.#holdsOf(key).map(describe);
    const queue = [...this.#queue.values()].filter((it) => it.request.keys.includes(key)).map(describe);
    return holders.length + queue.length > 0 ? { holds: 0, waiters: 0, holders, queue } : null;
  }
}
