import type { EventEmitter } from "node:events";
import { adapt, identityOf } from "../topology/adapt.js";
import type { Adapter } from "../topology/adapter.js";
import { Router } from "../topology/router.js";
import type { Client } from "../types.js";
import { Link } from "./link.js";
import { Node } from "./node.js";

const DEFAULT_TIMEOUT_MS = 5000;

const byClient = new WeakMap<object, { adapter: Adapter; byDatabase: Map<number, Hub> }>();

/** What all the locks on one client and database share, so that short-lived `Locks` open no connections. */
export class Hub {
  readonly adapter: Adapter;
  readonly router: Router;
  readonly timeoutMs: number;
  readonly #database: number;
  readonly #nodes = new Map<string, Node>();
  readonly #users = new Set<User>();
  #isUnwanted = false;

  static of(client: Client): Hub {
    const identity = identityOf(client);
    const known = byClient.get(identity) ?? { adapter: adapt(client), byDatabase: new Map<number, Hub>() };
    const database = known.adapter.database();
    let hub = known.byDatabase.get(database);
    if (!hub) {
      hub = new Hub(identity as EventEmitter, known.adapter, database);
      byClient.set(identity, known);
      known.byDatabase.set(database, hub);
    }
    return hub;
  }

  private constructor(client: EventEmitter, adapter: Adapter, database: number) {
    this.adapter = adapter;
    this.router = new Router(adapter);
    this.timeoutMs = adapter.timeoutMs || DEFAULT_TIMEOUT_MS;
    this.#database = database;
    const onEnd = (): void => {
      if (!adapter.isClosed()) return;
      for (const user of this.#users) user.onClientClosed?.();
      this.closeWhenUnused();
    };
    // A node-redis cluster has the second name for it.
    client.on("end", onEnd).on("disconnect", onEnd);
  }

  /** The connections stay until each user has left. */
  join(user: User): void {
    this.#users.add(user);
  }

  leave(user: User): void {
    if (this.#users.delete(user) && this.#isUnwanted) this.closeWhenUnused();
  }

  closeWhenUnused(): void {
    this.#isUnwanted = this.#users.size > 0 || this.adapter.isClosed();
    if (this.#users.size > 0) return;
    for (const node of this.#nodes.values()) node.close();
    this.#nodes.clear();
  }

  nodeAt(address: string): Node {
    let node = this.#nodes.get(address);
    if (!node) {
      node = new Node((settings) => new Link(this.adapter, address, this.#database, settings));
      this.#nodes.set(address, node);
    }
    return node;
  }
}

/** A wait ends when the user's client closes. A hold is still renewed and released. */
type User = object & { onClientClosed?: () => void };
