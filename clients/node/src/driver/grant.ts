import { LockBusyError, LockLostError, type LockReleaseError, type LossReason } from "../errors.js";
import { describe, hasCode } from "../protocol/faults.js";
import { Lease } from "../protocol/lease.js";
import { type Command, holdingWords, identityOf, limitOf } from "../protocol/terms.js";
import type { Argument, Key, LockOptions, Mode, WaitOptions } from "../types.js";
import { onAbort } from "./abort.js";
import { Call } from "./call.js";
import { type Claim, type Granted, SHORT_WAIT_MS } from "./claim.js";
import type { Hub } from "./hub.js";
import type { Inbox } from "./inbox.js";
import { observed } from "./observing.js";
import { agenda, defer, type Deferred, type Item, now } from "./time.js";

const LONGEST_WRITE_WAIT_MS = 30_000;

const WORDS: Record<LossReason, string> = {
  gone: "the server no longer has the hold",
  expired: "its lease is running out",
  closed: "its Locks has been closed",
  handed_over: "it has been handed over",
  released: "it has been released",
};

export interface Ending {
  /** Set if the hold may not have covered the work. */
  loss?: LockLostError;
  failure?: LockReleaseError;
}

/** One hold on the server: renewing it, writing under it, converting it, and ending it. With re-entry, callers share it. */
export class Grant implements Item {
  readonly claim: Claim;
  readonly lease: Lease;
  readonly seats: readonly number[];
  fence: number;
  /** How many callers have not released it yet. */
  entries = 0;
  /** What the holder has been told. */
  loss: LockLostError | undefined;
  bucket: Set<Item> | undefined;
  readonly weight: number;
  /** The loosest limit that the server may have for it. */
  limit: number;
  /** A conversion to this limit got no reply, and may yet arrive. */
  #strictest = 1;
  /** Undefined while a conversion may have changed it. */
  #knownFence: number | undefined;
  #lost: AbortController | undefined;
  #writes: Set<Promise<unknown>> | undefined;
  #conversion: Call | undefined;
  #renewal: Call | undefined;
  #onEnd: ((outcome: string) => void) | undefined;
  #skipsInbox = false;
  #failure: unknown;
  #inbox: Inbox | undefined;
  #unbind: (() => void) | undefined;
  /** Checks wait for this during a reprieve. */
  #verdict: Deferred<undefined> | undefined;

  constructor(claim: Claim, granted: Granted, options: LockOptions) {
    this.claim = claim;
    this.fence = this.#knownFence = granted.fence;
    this.seats = granted.seats;
    this.limit = limitOf(options);
    this.weight = options.weight ?? 1;
    this.lease = new Lease(claim.ttlMs, Boolean(options.keepAlive), granted.deadline);
    this.#onEnd = claim.ledger.observer?.("hold", claim.keys);
    claim.close = (timeoutMs) => {
      this.lease.tell("closed");
      this.lease.abandonAt = Math.min(this.lease.abandonAt, now() + timeoutMs);
      this.review(now());
    };
    if (this.lease.keepAlive) this.#bind(granted.inbox);
    this.review(now());
  }

  /** It is made on demand, since most holders never ask for it. */
  get signal(): AbortSignal {
    if (!this.#lost) {
      this.#lost = new AbortController();
      // Work that only awaits promises lets no timer run, so the signal's own check must read the clock too.
      Object.defineProperty(this.#lost.signal, "throwIfAborted", { value: () => this.check() });
      if (this.loss) this.#lost.abort(this.loss);
    }
    return this.#lost.signal;
  }

  /** Whether it gives all that such a request would. */
  covers(hub: Hub, keys: readonly Key[], options: LockOptions): boolean {
    const held = new Set(this.claim.keys.map(identityOf));
    return (
      hub === this.claim.hub &&
      keys.every((key) => held.has(identityOf(key))) &&
      this.limit <= limitOf(options) &&
      this.weight >= (options.weight ?? 1) &&
      (this.seats.length > 0 || !options.seats)
    );
  }

  error(reason: LossReason, words = WORDS[reason]): LockLostError {
    const error = new LockLostError(`${describe(this.claim.keys)} is lost: ${words}`, { cause: this.#failure });
    return Object.assign(error, { reason });
  }

  review(at: number): void {
    if (this.lease.review(at)) void this.#renew(at);
    this.#followLease(at);
  }

  /** Reads the clock, since after a pause of the process the holder may run before the timer does. */
  check(): void {
    if (!this.lease.ended && now() >= this.lease.noticeAt) {
      this.review(now());
      this.lease.tell("expired");
      this.#followLease(now());
    }
    if (this.loss) throw this.loss;
  }

  /** As `check`, but first lets a keep-alive hold prove that it has outlasted a pause. */
  async verify(): Promise<void> {
    const { lease } = this;
    while (!lease.ended && !lease.told && now() >= lease.noticeAt) {
      this.review(now());
      if (lease.reprieve) await (this.#verdict ??= defer()).promise;
    }
    if (this.loss) throw this.loss;
  }

  async execute(name: string, args: Argument[]): Promise<unknown> {
    const write = this.#execute([name, ...this.claim.hub.adapter.withPrefix(name, args)]);
    (this.#writes ??= new Set()).add(write);
    try {
      return await observed(this.claim.ledger.observer, "execute", this.claim.keys, write);
    } finally {
      this.#writes.delete(write);
    }
  }

  async convert(options: Mode & WaitOptions, outer: () => Promise<string[]> | undefined): Promise<number> {
    const { hub, keys, owner } = this.claim;
    const limit = limitOf(options);
    if (keys.length > 1) throw new RangeError("only a hold of one key can be converted");
    if (this.#conversion) throw new RangeError("the hold is being converted already");
    if (limit > this.limit && this.entries > 1) throw new RangeError("a hold that is re-entered cannot be loosened");
    if (limit < this.#strictest) {
      throw new RangeError("an earlier conversion got no reply and may yet loosen the hold, so take a new one");
    }
    const call = (this.#conversion = new Call(hub, keys, options.waitMs ?? 0));
    const listeners = [options.signal, this.signal].map((signal) => onAbort(signal, (why) => call.cancel(why)));
    const before = [this.limit, this.#knownFence] as const;
    // Whatever becomes of the conversion, the looser of the two limits is true.
    [this.limit, this.#knownFence] = [Math.max(limit, this.limit), undefined];
    try {
      const holding = holdingWords(((await outer()) ?? []).filter((other) => other !== owner));
      let fence = await this.#convert(call, limit, holding, true);
      while (fence === null && call.leftMs() > 0) fence = await this.#convert(call, limit, holding, false);
      if (fence === null) throw new LockBusyError(`${describe(keys)} is busy: held`);
      this.limit = limit;
      return (this.fence = this.#knownFence = Number(fence));
    } catch (error) {
      if (hasCode(error, "LOCKLOST")) throw this.giveUp("gone");
      if (call.queued || call.unsure || hasCode(error, "NOREPLICAS")) await this.#settle();
      else [this.limit, this.#knownFence] = before;
      throw error;
    } finally {
      for (const stop of listeners) stop();
      this.#conversion = undefined;
    }
  }

  /** No conversion is under way, or may yet arrive. */
  get isSettled(): boolean {
    return this.#knownFence !== undefined && !this.#conversion && this.#strictest <= this.limit;
  }

  /** Stops renewing, and sends nothing. Gives what the holder has been told. */
  giveUp(reason: LossReason): LockLostError {
    this.lease.end(reason);
    this.#followLease(now());
    return this.loss ?? this.error(reason);
  }

  /** What ends the hold takes another connection, and must not overtake them. */
  async writesEnded(): Promise<void> {
    if (this.#writes) await Promise.allSettled(this.#writes);
  }

  /** Stops renewing, and releases. It never rejects. */
  async end(skipMinHold: boolean): Promise<Ending> {
    const { lease, claim } = this;
    const ending: Ending = {};
    if (lease.ended === "handed_over") return ending;
    if (this.#writes?.size) await this.writesEnded();
    const endedAt = now();
    let isWhole;
    claim.close = undefined;
    lease.end("released");
    this.#followLease(endedAt);
    this.#conversion?.cancel(this.error("released"));
    try {
      if (lease.ended !== "closed") isWhole = await claim.release(skipMinHold, lease.deadline, () => this.#letLapse());
    } catch (error) {
      ending.failure = error as LockReleaseError;
    }
    const reason = lease.lossAtRelease(endedAt, isWhole);
    if (reason)
      ending.loss = lease.ended === "released" ? this.error(reason, "it ended before its release") : this.loss;
    this.#observeEnd(ending.loss ? "lost" : ending.failure ? "error" : "ok");
    return ending;
  }

  async #renew(at: number): Promise<void> {
    const { claim, lease } = this;
    const fence = this.#knownFence;
    const words = lease.keepAlive ? [...fenced(fence), "KEEPALIVE"] : fenced(fence);
    const command = claim.command("RENEW", claim.owner, lease.ttlMs, "UPTO", ...words);
    const call = (this.#renewal = new Call(claim.hub, claim.keys, 0, { lane: "urgent", leftMs: lease.timeLeft(at) }));
    try {
      const validMs = Number(await call.send(this.#skipsInbox ? command : () => command));
      if (lease.ended) return;
      [this.#failure, this.#skipsInbox] = [undefined, false];
      if (validMs === 0 && this.#isOutdated(fence)) lease.retry(now());
      else lease.renewed(call.sentAt, validMs);
      if (lease.keepAlive) this.#bind(call.inbox);
    } catch (error) {
      if (lease.ended) return;
      this.#failure = error;
      // A server that has no room for the inbox's connection can still renew.
      this.#skipsInbox = !this.#skipsInbox && !lease.keepAlive && hasCode(error, "ERR", "NOPERM");
      lease.retry(now());
    }
    this.#renewal = undefined;
    this.review(now());
  }

  async #execute(command: Command): Promise<unknown> {
    const { hub, keys, owner } = this.claim;
    const waitMs = Math.min(Math.max(this.lease.noticeAt - now(), SHORT_WAIT_MS), LONGEST_WRITE_WAIT_MS);
    const call = new Call(hub, keys, waitMs, { lane: "writes" });
    while (!this.lease.ended) {
      const fence = this.#knownFence;
      try {
        return await call.send(["LOCK.EXEC", keys[0] as Key, owner, ...fenced(fence), ...command]);
      } catch (error) {
        if (!hasCode(error, "LOCKLOST")) throw error;
        if (!this.#isOutdated(fence)) this.giveUp("gone");
      }
    }
    throw this.loss ?? this.error("released");
  }

  async #convert(call: Call, limit: number, holding: Command, mayTry: boolean): Promise<unknown> {
    const command = this.claim.command(
      "CONVERT",
      this.claim.owner,
      ...(limit === Infinity ? ["SHARED"] : ["LIMIT", limit]),
    );
    try {
      return await call.send((waitMs) => (waitMs > 0 ? [...command, "WAIT", waitMs, ...holding] : command), mayTry);
    } finally {
      if (call.unsure) this.#strictest = Math.max(this.#strictest, limit);
    }
  }

  /** Asking for the looser limit withdraws a conversion that waits, and tells the fence. */
  async #settle(): Promise<void> {
    if (this.lease.ended) return;
    try {
      const fence = await this.#convert(new Call(this.claim.hub, this.claim.keys, SHORT_WAIT_MS), this.limit, [], true);
      if (fence !== null) this.fence = this.#knownFence = Number(fence);
    } catch (error) {
      if (hasCode(error, "LOCKLOST")) this.giveUp("gone");
      else this.claim.ledger.report(error as Error);
    }
  }

  /** Whether a conversion may explain a refusal of this fence. */
  #isOutdated(fence: number | undefined): boolean {
    return fence !== undefined && fence !== this.#knownFence;
  }

  #observeEnd(outcome: string): void {
    this.#onEnd?.(outcome);
    this.#onEnd = undefined;
  }

  #followLease(at: number): void {
    const { lease } = this;
    if (!lease.ended) agenda.plan(this, lease.reviewAt, at);
    else {
      agenda.drop(this);
      this.#renewal?.cancel(undefined);
      if (this.#unbind) this.#inbox?.holds.delete(this.#unbind);
      if (lease.ended === "closed") this.#letLapse();
    }
    if (this.#verdict && (!lease.reprieve || lease.told)) {
      this.#verdict.resolve(undefined);
      this.#verdict = undefined;
    }
    if (lease.told && !this.loss) {
      this.loss = this.error(lease.told);
      if (lease.told === "gone" || lease.told === "expired")
        this.claim.ledger.observer?.("loss", this.claim.keys)(lease.told);
      this.#lost?.abort(this.loss);
    }
    if (lease.ended && lease.ended !== "released")
      this.#observeEnd(lease.ended === "handed_over" ? lease.ended : "lost");
  }

  /** Or the connection would keep the hold until its `maxHoldMs`. Other holds bind themselves again. */
  #letLapse(): void {
    const inbox = this.#inbox;
    this.#inbox = undefined;
    inbox?.close("a hold is left to lapse");
    this.claim.hub.leave(this.claim);
  }

  /** Notes the connection that keeps the hold alive. Without one it is renewed soon, to bind it again. */
  #bind(inbox: Inbox | undefined): void {
    this.#unbind ??= () => {
      this.lease.renewAt = 0;
      this.review(now());
    };
    this.#inbox?.holds.delete(this.#unbind);
    this.#inbox = inbox;
    inbox?.holds.add(this.#unbind);
    if (!inbox || inbox.isClosed) this.lease.retry(now());
  }
}

function fenced(fence: number | undefined): Command {
  return fence === undefined ? [] : ["FENCE", fence];
}
