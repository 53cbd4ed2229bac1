import { setImmediate as nextTurn } from "node:timers/promises";
import type { Ending, Grant } from "./driver/grant.js";
import { Blocks } from "./driver/nesting.js";
import { handOver } from "./driver/passing.js";
import { now } from "./driver/time.js";
import { checkGuarded, checkOptions, OPTIONS } from "./protocol/terms.js";
import type { Argument, Hold, Mode, WaitOptions } from "./types.js";

export const blocks = new Blocks<Entry>();

/** The grants that the running code is inside: by its own word, or because their blocks await it. */
export async function outerGrants(inside: Hold | undefined): Promise<Grant[]> {
  // Only now do the callers await this.
  await nextTurn();
  const entries = [...(inside instanceof Entry ? [inside] : []), ...blocks.awaiting()];
  return entries.flatMap((entry) => Entry.grantsOf(entry));
}

/** Gives undefined, with no delay, if there can be none. */
export function outerOwners(inside: Hold | undefined): Promise<string[]> | undefined {
  if (!inside && blocks.isEmpty) return undefined;
  return outerGrants(inside).then((grants) => grants.map(({ claim }) => claim.owner));
}

/** One caller's share of a grant. The last to leave releases it. Its functions are bound, so they can be destructured. */
export class Entry implements Hold {
  readonly owner: string;
  readonly seats: readonly number[];
  readonly #grant: Grant;
  #inside: Entry | undefined;
  #left = false;

  /** Its own grant, and those that it was said to be inside, unless they have been released. */
  static grantsOf(entry: Entry): Grant[] {
    return entry.#left ? [] : [entry.#grant, ...(entry.#inside ? Entry.grantsOf(entry.#inside) : [])];
  }

  /** The end of a block, where a release that fails is reported, and does not fail finished work. */
  static async finish(entry: Entry, skipMinHold = false): Promise<Error | undefined> {
    const { loss, failure } = await entry.#leave(skipMinHold);
    if (failure) entry.#grant.claim.ledger.report(failure);
    return loss;
  }

  constructor(grant: Grant, inside: Hold | undefined) {
    this.owner = grant.claim.owner;
    this.seats = grant.seats;
    this.#grant = grant;
    this.#inside = inside instanceof Entry ? inside : undefined;
    grant.entries++;
  }

  get signal(): AbortSignal {
    return this.#grant.signal;
  }

  get fence(): number {
    return this.#grant.fence;
  }

  readonly check = (): void => {
    this.#open().check();
  };

  readonly verify = async (): Promise<void> => {
    await this.#open().verify();
    this.#open();
  };

  readonly execute = async (name: string, ...args: Argument[]): Promise<unknown> => {
    checkGuarded(name);
    return await this.#open().execute(name, args);
  };

  readonly convert = async (options: Mode & WaitOptions = {}): Promise<number> => {
    checkOptions(options, OPTIONS.convert);
    return await this.#open().convert(options, () => outerOwners(this));
  };

  readonly handOver = async (): Promise<string> => {
    await this.verify();
    return await handOver(this.#open());
  };

  readonly release = async (options: { now?: boolean } = {}): Promise<void> => {
    checkOptions(options, OPTIONS.release);
    const { loss, failure } = await this.#leave(options.now ?? false);
    if (loss && failure) this.#grant.claim.ledger.report(failure);
    const error = loss ?? failure;
    if (error) throw error;
  };

  async [Symbol.asyncDispose](): Promise<void> {
    const loss = await Entry.finish(this);
    if (loss) throw loss;
  }

  #open(): Grant {
    if (this.#left) throw this.#grant.loss ?? this.#grant.error("released");
    return this.#grant;
  }

  async #leave(skipMinHold: boolean): Promise<Ending> {
    const grant = this.#grant;
    if (this.#left) return {};
    this.#left = true;
    this.#inside = undefined;
    if (--grant.entries === 0) return await grant.end(skipMinHold);
    // The server is not asked, so the clock must vouch for this caller's work.
    await grant.verify().catch(() => undefined);
    return grant.lease.ended || now() >= grant.lease.deadline ? { loss: grant.loss } : {};
  }
}
