/** Locks for unit tests: the real client, on a model of the server in memory. */

import { Locks } from "../locks.js";
import { identityOf, keysOf } from "../protocol/terms.js";
import { AdaptedClient } from "../topology/adapt.js";
import type { Key, LocksOptions } from "../types.js";
import { FakeServer, type OnExecute } from "./server.js";

export interface FakeOptions extends LocksOptions {
  /** Runs each guarded write whose hold is intact, as ioredis-mock's `call` could. The reply is otherwise "OK". */
  onExecute?: OnExecute;
}

/** It has every kind of lock, with fair waits, and needs no server. */
export class FakeLocks extends Locks {
  readonly #server: FakeServer;
  readonly #options: LocksOptions;

  constructor({ onExecute, ...options }: FakeOptions = {}) {
    const server = new FakeServer(onExecute);
    super(new AdaptedClient(server), options);
    this.#server = server;
    this.#options = options;
  }

  /** The guarded writes that have run. */
  get writes(): string[][] {
    return [...this.#server.writes];
  }

  /** A second client of the same locks, as another process would have. */
  another(): Locks {
    return new Locks(new AdaptedClient(this.#server), this.#options);
  }

  /** Ends every hold of the key as a fault would. Its holder finds out at its next guarded write, renewal or release. */
  lose(key: Key): void {
    for (const whole of keysOf(key, "", this.#options.prefix ?? "")) this.#server.model.holds.delete(identityOf(whole));
  }
}
