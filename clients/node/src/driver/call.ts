import { LockClosedError } from "../errors.js";
import { broken, classify, explain, hasCode, isClosed, Silence } from "../protocol/faults.js";
import { LEAST_PATIENCE_MS, patience, RETRY_PAUSE_MS } from "../protocol/lease.js";
import type { Command } from "../protocol/terms.js";
import type { Key } from "../types.js";
import type { Hub } from "./hub.js";
import { type Inbox, Letter } from "./inbox.js";
import type { Lane, Node } from "./node.js";
import { now } from "./time.js";

const LONGEST_WAIT_MS = 30_000; // for one request; the server keeps an owner's turn between requests
const MOST_REDIRECTS = 5;

/** A request that is a function gets the time that it may wait, and is answered through the inbox. */
export type Request = Command | ((waitMs: number) => Command);

export interface Manner {
  lane: Lane;
  /** Its patience follows from this time, and not from its wait. */
  leftMs?: number;
  /** Its pauses do not keep the process alive. */
  isBackground?: boolean;
}

const ORDINARY: Manner = { lane: "ordinary" };

/** Gets commands to the right server, through redirects and transient errors, for as long as the caller waits. */
export class Call {
  readonly hub: Hub;
  /** Whether a command may have run although its reply never came. */
  unsure = false;
  /** Whether a request has waited on the server. */
  queued = false;
  /** When the latest command was sent, and the inbox that it named. */
  sentAt = 0;
  inbox: Inbox | undefined;
  readonly #keys: readonly Key[];
  readonly #slot: number;
  readonly #startedAt = now();
  readonly #until: number;
  readonly #manner: Manner;
  #hasSpareTry = true;
  #isOnItsWay = false;
  #cancelled: { reason: unknown } | undefined;
  #interrupt: ((reason: unknown) => void) | undefined;

  constructor(hub: Hub, keys: readonly Key[], waitMs: number, manner = ORDINARY) {
    if (!(waitMs >= 0)) throw new RangeError(`waitMs must be 0 or more, not ${waitMs}`);
    this.hub = hub;
    this.#keys = keys;
    this.#slot = hub.router.slotOf(keys);
    this.#until = this.#startedAt + waitMs;
    this.#manner = manner;
  }

  leftMs(): number {
    return Math.max(0, this.#until - now());
  }

  cancel(reason: unknown): void {
    this.#cancelled ??= { reason };
    this.unsure ||= this.#isOnItsWay;
    this.#interrupt?.(this.#cancelled.reason);
  }

  onClientClosed(): void {
    this.cancel(new LockClosedError("the Redis client is closed"));
  }

  throwIfCancelled(): void {
    if (this.#cancelled) throw this.#cancelled.reason;
  }

  async pause(ms = Math.min(RETRY_PAUSE_MS, this.leftMs())): Promise<void> {
    await this.#await((resolve) => {
      const timer = setTimeout(resolve, ms);
      if (this.#manner.isBackground) timer.unref();
    });
  }

  /** With `mayTry`, a request that is a function is instead a plain try, if the node is quiet. */
  async send(request: Request, mayTry = false): Promise<unknown> {
    const { router } = this.hub;
    let [redirects, isAsking] = [0, false];
    for (let target: string | undefined; ;) {
      let [address, startedAt] = [target, this.#startedAt];
      try {
        address ??= router.addressOf(this.#slot) ?? (await this.#discover());
        const node = this.hub.nodeAt(address);
        startedAt = now();
        if (typeof request !== "function") return await this.#exchange(node, request, isAsking, startedAt);
        if (mayTry && node.isQuiet) return await this.#exchange(node, request(0), isAsking, startedAt);
        return await this.#throughInbox(node, request, isAsking, startedAt);
      } catch (error) {
        this.throwIfCancelled();
        const fault = classify(error);
        this.unsure ||= Boolean(fault.mayHaveRun);
        target = address === undefined ? undefined : router.redirect(this.#slot, address, error);
        isAsking = hasCode(error, "ASK");
        if (target !== undefined && redirects++ < MOST_REDIRECTS) continue;
        if (target === undefined && !fault.transient) throw explain(error, this.#keys);
        if (address !== undefined && fault.findsPrimary) {
          this.hub.nodeAt(address).reconnect(error, startedAt);
          router.doubt(this.#slot, address, error);
        }
        const pauseMs = fault.mayHaveRun && this.#manner.lane === "writes" ? undefined : this.#pauseAfter(error);
        if (pauseMs === undefined) throw target === undefined ? explain(error, this.#keys) : error;
        if (pauseMs > 0) await this.pause(pauseMs);
        [target, isAsking, redirects] = [undefined, false, 0];
      }
    }
  }

  /** How long to wait before the command is sent again, if it is. */
  #pauseAfter(error: unknown): number | undefined {
    if (this.#hasSpareTry && (isClosed(error) || hasCode(error, "LOCKNOINBOX", "READONLY"))) {
      this.#hasSpareTry = false;
      return 0;
    }
    if (this.leftMs() > 0) return Math.min(RETRY_PAUSE_MS, this.leftMs());
    const isRiddenOut = isClosed(error) && this.#manner.lane === "ordinary" && this.hub.adapter.waitsForServer;
    return isRiddenOut && now() < this.#startedAt + this.hub.timeoutMs ? RETRY_PAUSE_MS : undefined;
  }

  #patienceMs(at: number): number {
    const { lane, leftMs = this.#until - at } = this.#manner;
    if (lane === "writes" || (lane === "ordinary" && leftMs < LEAST_PATIENCE_MS)) return this.hub.timeoutMs;
    return patience(leftMs, this.hub.timeoutMs);
  }

  async #discover(): Promise<string> {
    const { adapter, router, timeoutMs } = this.hub;
    try {
      await this.#await((resolve, reject) => void adapter.discover(this.#slot).then(resolve, reject), timeoutMs);
    } catch (error) {
      throw adapter.isReply(error) ? error : broken(error, false);
    }
    const address = router.addressOf(this.#slot);
    if (address === undefined) throw broken("no known server has this key", false);
    return address;
  }

  async #exchange(node: Node, command: Command, isAsking: boolean, at: number): Promise<unknown> {
    this.throwIfCancelled();
    const [link, patienceMs] = [node.link(this.#manner.lane), this.#patienceMs(at)];
    this.sentAt = at;
    this.#isOnItsWay = true;
    try {
      return await this.#await((resolve, reject) => link.send({ command, isAsking, patienceMs, resolve, reject }));
    } finally {
      this.#isOnItsWay = false;
    }
  }

  async #throughInbox(
    node: Node,
    request: (waitMs: number) => Command,
    isAsking: boolean,
    at: number,
  ): Promise<unknown> {
    const inbox = (this.inbox = node.inbox(this.#patienceMs(at)));
    if (!inbox.id) {
      await this.#await((resolve, reject) => void inbox.opened.then(resolve, reject), LONGEST_WAIT_MS);
      at = now();
    }
    if (!inbox.id) throw broken("the inbox has closed", false);
    // The inbox can answer before PENDING arrives.
    const letter = new Letter();
    const tag = inbox.expect(letter);
    try {
      const waitMs = Math.ceil(Math.min(Math.max(0, this.#until - at), LONGEST_WAIT_MS));
      const reply = await this.#exchange(node, [...request(waitMs), "REPLYTO", inbox.id, tag], isAsking, at);
      if (reply !== "PENDING") return reply;
      this.queued = true;
      if (this.#manner.lane === "urgent") inbox.hurry(this.#patienceMs(at));
      return await this.#await(
        (resolve, reject) => letter.passTo({ resolve, reject }),
        waitMs + this.hub.timeoutMs * 2,
      );
    } finally {
      inbox.forget(tag);
    }
  }

  /** Ends early if the call is cancelled. With a timeout, it keeps the process alive meanwhile. */
  #await(
    start: (resolve: (value: unknown) => void, reject: (error: unknown) => void) => void,
    timeoutMs = 0,
  ): Promise<unknown> {
    const step = new Promise((resolve, reject) => {
      this.#interrupt = reject;
      this.throwIfCancelled();
      start(resolve, reject);
    });
    if (timeoutMs === 0) return step;
    const interrupt = this.#interrupt;
    const timer = setTimeout(() => interrupt?.(broken(new Silence(timeoutMs), true)), timeoutMs);
    return step.finally(() => clearTimeout(timer));
  }
}
