import { randomUUID } from "node:crypto";
import { LockBusyError, LockConnectionError, LockReleaseError } from "../errors.js";
import { classify, describe, messageOf } from "../protocol/faults.js";
import { isFresh } from "../protocol/lease.js";
import { acquireWords, type Command, holdingWords, ttlOf } from "../protocol/terms.js";
import type { Argument, Key, LockOptions, Observer } from "../types.js";
import { Call, type Manner } from "./call.js";
import type { Hub } from "./hub.js";
import type { Inbox } from "./inbox.js";
import { now } from "./time.js";

/** How long a caller waits for a command that has no wait of its own. */
export const SHORT_WAIT_MS = 2000;
/** The time for an acquire that got no reply to arrive after all. */
const STRAY_MS = 1000;
const URGENT: Manner = { lane: "urgent" };
const BACKGROUND: Manner = { lane: "urgent", isBackground: true };

export interface Granted {
  fence: number;
  seats: number[];
  /** The hold is sure to last until then. */
  deadline: number;
  /** The inbox that a keep-alive hold is known to be bound to. */
  inbox: Inbox | undefined;
}

/** What a claim needs of its `Locks`. */
export interface Ledger {
  /** A claim is here for as long as it may have something on the server. */
  readonly claims: Set<Claim>;
  readonly observer: Observer | undefined;
  report(error: Error): void;
}

/** One owner's commands on its keys: acquiring, and leaving nothing behind. */
export class Claim {
  readonly owner: string;
  readonly hub: Hub;
  readonly keys: readonly Key[];
  readonly ttlMs: number;
  readonly ledger: Ledger;
  /** Once there is a holder, this tells it of the closing, and sets the time that it has left. */
  close: ((timeoutMs: number) => void) | undefined;
  /** Called as the claim leaves its ledger. */
  onEnd: (() => void) | undefined;
  readonly #options: LockOptions;
  #hasStray = false;

  constructor(hub: Hub, keys: readonly Key[], options: LockOptions, ledger: Ledger, owner: string = randomUUID()) {
    this.owner = owner;
    this.hub = hub;
    this.keys = keys;
    this.ttlMs = ttlOf(options);
    this.ledger = ledger;
    this.#options = options;
    ledger.claims.add(this);
    hub.join(this);
  }

  command(verb: string, ...args: Argument[]): Command {
    const { keys } = this;
    return keys.length > 1 ? [`LOCK.M${verb}`, keys.length, ...keys, ...args] : [`LOCK.${verb}`, ...keys, ...args];
  }

  /** `outer` gives the owners of the holds that the caller is inside. */
  async acquire(call: Call, outer: () => Promise<string[]> | undefined): Promise<Granted> {
    const command = this.command("ACQUIRE", this.ttlMs, "OWNER", this.owner, "WHY", ...acquireWords(this.#options));
    let [mayTry, isGranted, holding] = [!this.#options.keepAlive, false, [] as Command];
    const request = (waitMs: number): Command => (waitMs > 0 ? [...command, "WAIT", waitMs, ...holding] : command);
    try {
      const owners = call.leftMs() > 0 ? outer() : undefined;
      if (owners) holding = holdingWords(await owners);
      for (; ; mayTry = false) {
        try {
          const [, fence, validMs, seats = []] = (await call.send(request, mayTry)) as [
            string,
            number,
            number,
            number[]?,
          ];
          const [deadline, isResend] = [call.sentAt + Number(validMs), isGranted];
          isGranted = true;
          call.throwIfCancelled();
          // A slow reply, as after a reconnection, vouches for little of the lease. Asking again renews it.
          if (!isResend && !isFresh(deadline - now(), this.ttlMs)) continue;
          this.#hasStray = call.unsure;
          // A resend keeps the binding of the request that was granted.
          const inbox = call.unsure || isResend ? undefined : call.inbox;
          return { fence: Number(fence), seats: seats.map(Number), deadline, inbox };
        } catch (error) {
          call.throwIfCancelled();
          if (!(error instanceof LockBusyError) || error.reason === "deadlock" || call.leftMs() === 0) throw error;
        }
      }
    } catch (error) {
      this.#hasStray = call.unsure;
      if (isGranted || call.queued || call.unsure) await this.#withdraw(error);
      else this.end();
      throw error;
    }
  }

  /** Gives whether every key was still held, or undefined if an earlier send may have released them. */
  async release(
    skipMinHold: boolean,
    until: number,
    giveUp?: () => void,
    manner = URGENT,
  ): Promise<boolean | undefined> {
    const command = this.command("RELEASE", this.owner, ...(skipMinHold ? ["NOW"] : []));
    const call = new Call(this.hub, this.keys, SHORT_WAIT_MS, manner);
    try {
      const count = Number(await call.send(command));
      this.#released(command);
      return count === this.keys.length || (call.unsure ? undefined : false);
    } catch (cause) {
      const isRetried = classify(cause).transient;
      void this.#releaseLater(command, isRetried ? until : 0, giveUp);
      const outlook = isRetried ? "is being retried" : "is left to lapse";
      throw new LockReleaseError(`the release of ${describe(this.keys)} failed, and ${outlook}: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  end(): void {
    this.ledger.claims.delete(this);
    this.hub.leave(this);
    this.onEnd?.();
  }

  /** With NOW, since no work was done for MINHOLD to protect. */
  async #withdraw(failure: unknown): Promise<void> {
    const until = now() + this.ttlMs;
    // The caller has waited for this server long enough.
    if (failure instanceof LockConnectionError) {
      void this.#releaseLater(this.command("RELEASE", this.owner, "NOW"), until);
      return;
    }
    // The ordinary lane keeps the release behind a request that is still on its way.
    const manner: Manner = this.#hasStray ? { lane: "ordinary" } : URGENT;
    await this.release(true, until, undefined, manner).catch((error: unknown) => this.ledger.report(error as Error));
  }

  async #releaseLater(command: Command, until: number, giveUp?: () => void): Promise<void> {
    const leftMs = until - now();
    const count =
      leftMs > 0 && (await new Call(this.hub, this.keys, leftMs, BACKGROUND).send(command).catch(() => false));
    if (count !== false) return this.#released(command);
    giveUp?.();
    this.end();
  }

  #released(command: Command): void {
    if (this.#hasStray) {
      this.#hasStray = false;
      setTimeout(() => {
        this.hub.join(this);
        void this.#releaseLater(command, now() + this.ttlMs);
      }, STRAY_MS).unref();
    }
    this.end();
  }
}
