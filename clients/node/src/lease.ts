import { type Claim, type Granted, RENEW_AFTER } from "./claim.js";
import { LockLostError, type LossReason } from "./errors.js";
import { Call } from "./transport/call.js";
import { describe } from "./transport/faults.js";
import type { Inbox } from "./transport/inbox.js";
import { defer, type Deferred, RETRY_PAUSE_MS } from "./transport/time.js";

const NOTICE = 1 / 5; // of the lease: how long before it can end the holder is told to stop
const SHORT_LEASE_MS = 30_000; // while a replica is away, the server renews a longer lease by only about this much
const PAUSE = 1 / 10; // of the ttl: a timer that is this late shows that the process was paused
const LONGEST_TIMER_MS = 2 ** 31 - 1;

const WORDS: Record<LossReason, string> = {
  gone: "the server no longer has the hold",
  expired: "its lease is running out",
  closed: "its Locks has been closed",
  released: "it has been released",
};

/** A grant's life on this process's clock: when to renew it, and when to tell its holder that it is lost. */
export class Lease {
  readonly #lost = new AbortController();
  readonly signal: AbortSignal = this.#lost.signal;
  /** The `performance.now()` until which the hold is sure to last. */
  deadline: number;
  loss: LockLostError | undefined;
  over = false;
  readonly #claim: Claim;
  readonly #ttlMs: number;
  readonly #keepAlive: boolean;
  #noticeMs: number;
  #renewAt: number;
  #reviewAt: number;
  #timer: NodeJS.Timeout | undefined;
  #renewal: Call | undefined;
  #failure: unknown;
  #inbox: Inbox | undefined;
  /** While it lasts, a keep-alive hold may prove that it has outlasted a pause. */
  #reprieve: { until: number; verdict: Deferred<undefined> } | undefined;

  constructor(claim: Claim, { deadline, inbox }: Granted, ttlMs: number, keepAlive: boolean) {
    this.#claim = claim;
    this.#ttlMs = ttlMs;
    this.#noticeMs = ttlMs * NOTICE;
    this.#keepAlive = keepAlive;
    this.deadline = deadline;
    this.#renewAt = this.#reviewAt = deadline - ttlMs * (1 - RENEW_AFTER);
    // Work that only awaits promises lets no timer run, so the signal's own check must read the clock too.
    Object.defineProperty(this.signal, "throwIfAborted", { value: () => this.check() });
    if (keepAlive) this.#bind(inbox);
    this.#review();
  }

  check(): void {
    if (performance.now() >= this.#noticeAt) this.lose("expired");
    if (this.loss) throw this.loss;
  }

  async verify(): Promise<void> {
    while (!this.over && performance.now() >= this.#noticeAt) {
      this.#review();
      await this.#reprieve?.verdict.promise;
    }
    if (this.loss) throw this.loss;
  }

  lose(reason: LossReason): void {
    if (this.over) return;
    this.loss = this.error(reason);
    this.stop();
    this.#lost.abort(this.loss);
  }

  stop(): void {
    this.over = true;
    clearTimeout(this.#timer);
    this.#renewal?.cancel(undefined);
    this.#bind(undefined);
    this.#endReprieve();
  }

  error(reason: LossReason, words = WORDS[reason]): LockLostError {
    const error = new LockLostError(`${describe(this.#claim.keys)} is lost: ${words}`, { cause: this.#failure });
    return Object.assign(error, { reason });
  }

  get #noticeAt(): number {
    return this.deadline - this.#noticeMs;
  }

  /** Does what the clock calls for, and sets the timer for the next time that it will. */
  #review(): void {
    if (this.over) return;
    const now = performance.now();
    if (now < this.#noticeAt) this.#endReprieve();
    else if (this.#keepAlive && now > this.#reviewAt + this.#ttlMs * PAUSE) {
      this.#reprieve ??= { until: now + this.#ttlMs, verdict: defer() };
    }
    const giveUpAt = this.#reprieve?.until ?? this.#noticeAt;
    if (now >= giveUpAt) return this.lose("expired");
    if (!this.#renewal && now >= this.#renewAt) void this.#renew();
    this.#reviewAt = this.#renewal ? giveUpAt : Math.min(this.#renewAt, giveUpAt);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#review(), Math.min(Math.ceil(this.#reviewAt - now), LONGEST_TIMER_MS));
  }

  async #renew(): Promise<void> {
    const claim = this.#claim;
    const command = claim.command("RENEW", claim.owner, this.#ttlMs, "UPTO", ...(this.#keepAlive ? ["KEEPALIVE"] : []));
    const call = (this.#renewal = new Call(claim.router, claim.keys, 0, { lane: "prompt" }));
    try {
      const validMs = Number(await call.send(() => command));
      if (this.over) return;
      this.#failure = undefined;
      this.#noticeMs = Math.min(this.#ttlMs, Math.max(validMs, SHORT_LEASE_MS)) * NOTICE;
      if (validMs <= this.#noticeMs) return this.lose(validMs > 0 ? "expired" : "gone");
      this.deadline = call.sentAt + validMs;
      this.#renewAt = call.sentAt + Math.min(this.#ttlMs, validMs) * RENEW_AFTER;
      this.#bind(call.inbox);
    } catch (error) {
      this.#failure = error;
      this.#renewAt = performance.now() + Math.min(RETRY_PAUSE_MS, this.#ttlMs * RENEW_AFTER);
    }
    this.#renewal = undefined;
    this.#review();
  }

  /** Keeps the inbox open for the next renewal. Without one, a keep-alive hold is renewed at once, to bind it again. */
  #bind(inbox: Inbox | undefined): void {
    this.#inbox?.holds.delete(this.#unbind);
    this.#inbox = inbox?.state === "open" ? inbox : undefined;
    this.#inbox?.holds.add(this.#unbind);
    if (this.#keepAlive && !this.#inbox) this.#renewAt = 0;
  }

  readonly #unbind = (): void => {
    this.#bind(undefined);
    this.#review();
  };

  #endReprieve(): void {
    this.#reprieve?.verdict.resolve(undefined);
    this.#reprieve = undefined;
  }
}
