import { LockConnectionError } from "../errors.js";
import { broken, messageOf } from "../protocol/faults.js";
import type { Link, Request } from "./link.js";
import { defer } from "./time.js";

/** A read is short, so that the connection never looks idle and a dead one is noticed. */
const READ_MS = 1000;
const READ_PATIENCE_MS = 2500;
const HURRIED_PATIENCE_MS = 1300;

type Mail = [id: string, letters: [tag: string, reply: unknown, error: string | null][]];

export interface Listener {
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

/** Keeps a reply until somebody listens for it. */
export class Letter implements Listener {
  #listener: Listener | undefined;
  #deliver: ((listener: Listener) => void) | undefined;

  resolve(reply: unknown): void {
    this.#arrive((listener) => listener.resolve(reply));
  }

  reject(error: unknown): void {
    this.#arrive((listener) => listener.reject(error));
  }

  passTo(listener: Listener): void {
    this.#listener = listener;
    this.#deliver?.(listener);
  }

  #arrive(deliver: (listener: Listener) => void): void {
    this.#deliver ??= deliver;
    if (this.#listener) this.#deliver(this.#listener);
  }
}

/** Reads one LOCK.INBOX for as long as anything needs it. It has one id in its life. */
export class Inbox {
  readonly #opened = defer<string>();
  readonly opened = this.#opened.promise;
  /** It is set while the inbox is open. */
  id: string | undefined;
  isClosed = false;
  /** The holds that keep it open. Each is called if it closes all the same. */
  readonly holds = new Set<() => void>();
  readonly #link: Link;
  readonly #expected = new Map<string, Listener>();
  #tags = 0;
  #underWay: Request | undefined;

  constructor(link: Link, patienceMs: number, onBreak: () => void) {
    this.#link = link;
    this.#keepReading(patienceMs).then(
      () => this.close("the inbox has closed"),
      (error: unknown) => {
        if (!this.isClosed && error instanceof LockConnectionError) onBreak();
        this.#opened.reject(error instanceof LockConnectionError ? broken(error, false) : error);
        this.close(messageOf(error));
      },
    );
  }

  expect(listener: Listener): string {
    const tag = String(++this.#tags);
    this.#expected.set(tag, listener);
    return tag;
  }

  forget(tag: string): void {
    this.#expected.delete(tag);
  }

  /** For a pending renewal that could not afford to wait until a dead connection is noticed as usual. */
  hurry(patienceMs: number): void {
    if (this.#underWay && patienceMs < READ_PATIENCE_MS) this.#underWay.patienceMs = HURRIED_PATIENCE_MS;
  }

  /** Fails every request, so that it is sent again. */
  close(why: string): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.id = undefined;
    this.#link.close();
    this.#opened.reject(broken(why, false));
    const error = broken(why, true);
    for (const listener of [...this.#expected.values()]) listener.reject(error);
    for (const notify of [...this.holds]) notify();
  }

  async #keepReading(patienceMs: number): Promise<void> {
    const [id] = await this.#read(0, patienceMs);
    if (this.isClosed) return;
    this.#opened.resolve((this.id = id));
    for (let tags = -1; tags !== this.#tags || this.#expected.size > 0 || this.holds.size > 0;) {
      tags = this.#tags;
      const [current, letters] = await this.#read(READ_MS, READ_PATIENCE_MS);
      if (current !== id) return;
      for (const [tag, reply, error] of letters) {
        if (error === null) this.#expected.get(tag)?.resolve(reply);
        else this.#expected.get(tag)?.reject(new Error(error));
      }
    }
  }

  #read(ms: number, patienceMs: number): Promise<Mail> {
    return new Promise((resolve, reject) => {
      this.#underWay = { command: ["LOCK.INBOX", ms], isAsking: false, patienceMs, resolve, reject };
      this.#link.send(this.#underWay);
    });
  }
}
