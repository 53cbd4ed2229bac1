/** A hold's life on this process's clock: when to renew it, and when to tell its holder that it is lost. */

import type { LossReason } from "../errors.js";

export const RETRY_PAUSE_MS = 100;
export const LEAST_PATIENCE_MS = 500;
/** While a replica is away, the server renews a longer lease by only about this much. */
const SHORT_LEASE_MS = 30_000;

/** How long a request may go unanswered, so that there is time left to send it again. */
export function patience(leftMs: number, timeoutMs: number): number {
  return Math.min(timeoutMs, Math.max(LEAST_PATIENCE_MS, leftMs / 2));
}

/** Whether a grant has so much time left that it needs no renewal yet. */
export function isFresh(leftMs: number, ttlMs: number): boolean {
  return leftMs > (ttlMs * 2) / 3;
}

export class Lease {
  readonly ttlMs: number;
  readonly keepAlive: boolean;
  /** The hold is sure to last until then. */
  deadline: number;
  noticeAt: number;
  renewAt: number;
  reviewAt: number;
  /** When the client's closing gives up on the holder. */
  abandonAt = Infinity;
  /** Why the holder must stop. Its work may go on all the same, so this does not end the renewals. */
  told: LossReason | undefined;
  /** Why the renewals have ended. */
  ended: LossReason | undefined;
  /** Until when a keep-alive hold may prove that it has outlasted a pause. */
  reprieve: number | undefined;
  #isRenewing = false;

  constructor(ttlMs: number, keepAlive: boolean, deadline: number) {
    this.ttlMs = ttlMs;
    this.keepAlive = keepAlive;
    this.deadline = deadline;
    this.noticeAt = deadline - ttlMs / 5;
    this.renewAt = this.reviewAt = deadline - (ttlMs * 2) / 3;
  }

  /** Does what the clock calls for, and sets `reviewAt`. Gives whether to send a renewal. */
  review(now: number): boolean {
    if (this.ended) return false;
    // A review that is this late shows that the process was paused.
    const wasPaused = now > this.reviewAt + this.ttlMs / 10;
    if (now < this.noticeAt) this.reprieve = undefined;
    else if (this.keepAlive && !this.told && wasPaused) this.reprieve ??= now + this.ttlMs;
    if (now >= (this.reprieve ?? this.noticeAt)) this.tell("expired");
    if (now >= (this.reprieve ?? this.deadline)) this.end("expired");
    if (now >= this.abandonAt) this.end("closed");
    const renew = !this.ended && !this.#isRenewing && now >= this.renewAt;
    this.#isRenewing ||= renew;
    this.reviewAt = Math.min(now + this.timeLeft(now), this.abandonAt, this.#isRenewing ? Infinity : this.renewAt);
    return renew;
  }

  /** For a renewal. */
  timeLeft(now: number): number {
    return (this.reprieve ?? (this.told ? this.deadline : this.noticeAt)) - now;
  }

  renewed(sentAt: number, validMs: number): void {
    this.#isRenewing = false;
    if (validMs === 0) return this.end("gone");
    this.deadline = sentAt + validMs;
    this.noticeAt = this.deadline - Math.min(this.ttlMs, Math.max(validMs, SHORT_LEASE_MS)) / 5;
    this.renewAt = sentAt + Math.min(this.ttlMs / 3, Math.max(validMs / 3, RETRY_PAUSE_MS));
  }

  retry(now: number): void {
    this.#isRenewing = false;
    this.renewAt = now + Math.min(RETRY_PAUSE_MS, this.ttlMs / 3);
  }

  tell(reason: LossReason): void {
    this.told ??= reason;
  }

  end(reason: LossReason): void {
    if (this.ended) return;
    this.ended = reason;
    this.reprieve = undefined;
    if (reason !== "released") this.tell(reason);
  }

  /** Why the hold may not have covered work that ended then. `isWhole` is undefined if the release cannot tell. */
  lossAtRelease(endedAt: number, isWhole: boolean | undefined): LossReason | undefined {
    if (this.ended !== "released") return this.told;
    if (isWhole ?? endedAt < this.deadline) return undefined;
    return endedAt < this.deadline ? "gone" : "expired";
  }
}
