import { LockConnectionError } from "../errors.js";
import { hasCode, messageOf } from "../protocol/faults.js";
import { Inbox } from "./inbox.js";
import type { Link, LinkSettings } from "./link.js";
import { now } from "./time.js";

/** The kinds of traffic that must not hold each other up. */
export type Lane = "ordinary" | "urgent" | "writes";

const REDISCOVER_MS = 1000;
/** Valkey stalls on a longer pipeline behind a command that waits for replicas. */
const WRITES_BYTES = 8192;

/** Our own connections to one server, or to whichever server Sentinel or a proxy leads to. */
export class Node {
  readonly #open: (settings: LinkSettings) => Link;
  readonly #links = new Map<Lane, Link>();
  #inbox: Inbox | undefined;
  #reconnectedAt = -Infinity;

  constructor(open: (settings: LinkSettings) => Link) {
    this.#open = open;
  }

  /** Whether a plain try would block nobody, and save opening the inbox. */
  get isQuiet(): boolean {
    return (this.#inbox?.isClosed ?? true) && (this.#links.get("ordinary")?.isIdle ?? true);
  }

  /** It may still be opening. */
  inbox(patienceMs: number): Inbox {
    if (!this.#inbox || this.#inbox.isClosed) {
      this.#inbox = new Inbox(this.#open({ isBackground: true }), patienceMs, () => this.#retireLinks());
    }
    return this.#inbox;
  }

  link(lane: Lane): Link {
    const own = this.#links.get(lane);
    if (own?.isUsable) return own;
    const ordinary = this.#links.get("ordinary");
    if (lane === "urgent" && ordinary?.isFree) return ordinary;
    const link = this.#open(lane === "writes" ? { window: WRITES_BYTES } : {});
    this.#links.set(lane, link);
    return link;
  }

  /** After an error that says to look for the primary. A crowd of requests that fail together does so once. */
  reconnect(error: unknown, sentAt: number): void {
    const mayBePrimary = hasCode(error, "NOREPLICAS", "TRYAGAIN", "CLUSTERDOWN");
    if (sentAt < this.#reconnectedAt + (mayBePrimary ? REDISCOVER_MS : 0)) return;
    this.#reconnectedAt = now();
    this.#retireLinks();
    // After a broken connection the inbox may be well, and it finds out by itself if it is not.
    if (!(error instanceof LockConnectionError)) this.#inbox?.close(messageOf(error));
  }

  close(): void {
    this.#retireLinks();
    this.#inbox?.close("the client is closed");
  }

  #retireLinks(): void {
    for (const link of this.#links.values()) link.retire();
  }
}
