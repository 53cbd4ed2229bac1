import type { EventEmitter } from "node:events";
import { LockConnectionError } from "../errors.js";
import { hasCode } from "../protocol/faults.js";
import type { Argument, Key } from "../types.js";
import {
  type Adapter,
  type AddressMap,
  addressOf,
  type Connection,
  type Endpoint,
  endpointOf,
  mapAddress,
} from "./adapter.js";
import { type Group, Primary } from "./sentinels.js";

/** What is used of node-redis 5 and 6, so that neither its code nor its types need be installed. */
interface Common {
  isOpen: boolean;
  _keyPrefix?: Key;
  _commandOptions?: { timeout?: number };
}

interface Subscription {
  dispose(): void;
}

interface Options {
  database?: number;
  disableOfflineQueue?: boolean;
  credentialsProvider?: { type: string; subscribe?(listener: unknown): Promise<[unknown, Subscription]> };
  socket?: Endpoint & { socketTimeout?: number; reconnectStrategy?: unknown };
}

interface GroupOptions extends Group {
  RESP?: number;
  sentinelClientOptions?: Options;
}

interface Single extends Common, EventEmitter {
  options?: Options;
  isReady: boolean;
  duplicate(overrides: object): Single;
  connect(): Promise<unknown>;
  unref(): void;
  destroy(): void;
  sendCommand(args: Key[]): Promise<unknown>;
}

interface ClusterNode {
  client?: Single;
}

interface Cluster extends Common {
  _options?: { nodeAddressMap?: AddressMap };
  slots: ({ master: ClusterNode } | undefined)[];
  nodeByAddress: Map<string, ClusterNode>;
  nodeClient(node: ClusterNode): Single | Promise<Single>;
}

interface Sentinel extends Common {
  _self: Sentinel;
  duplicate?(): unknown;
  getSentinelNode(): Endpoint | undefined;
  getMasterNode(): Endpoint | undefined;
  _execute<T>(isReadonly: boolean, task: (client: Single) => Promise<T>): Promise<T>;
}

export type NodeRedisClient = Single | Cluster | Sentinel;

const PLAIN = {
  url: undefined, // It has been parsed into the other options, and would override the address.
  commandOptions: { timeout: undefined },
  commandsQueueMaxLength: undefined,
  clientSideCache: undefined,
  emitInvalidate: false,
  pingInterval: undefined,
  readonly: false,
  maintNotifications: "disabled",
};

export class NodeRedisAdapter implements Adapter {
  readonly isCluster: boolean;
  readonly waitsForServer: boolean;
  readonly keyPrefix: Key;
  readonly timeoutMs: number | undefined;
  readonly #client: NodeRedisClient;
  /** A cluster or a Sentinel group does not show its settings, but its connection to a node does. */
  #template: Single | undefined;
  readonly #primary = new Primary();
  #isRediscovering = false;

  constructor(client: NodeRedisClient) {
    this.isCluster = "slots" in client;
    this.keyPrefix = client._keyPrefix ?? "";
    this.#client = client;
    this.#template = "slots" in client || "getMasterNode" in client ? undefined : client;
    const { disableOfflineQueue, socket } = this.#template?.options ?? {};
    this.waitsForServer = !disableOfflineQueue && socket?.reconnectStrategy !== false;
    this.timeoutMs = this.#template?.options?.socket?.socketTimeout || client._commandOptions?.timeout;
  }

  database(): number {
    return this.#template === this.#client ? (this.#template.options?.database ?? 0) : 0;
  }

  isClosed(): boolean {
    return !this.#client.isOpen;
  }

  isReply(error: unknown): boolean {
    // The error classes set no `name`, and a bundler may rename them. A reply begins with its code, and has no `code`.
    return error instanceof Error && !("code" in error) && /^[A-Z]{3,}( |$)/.test(error.message);
  }

  locate(slot: number): string | undefined {
    const client = this.#client;
    if ("slots" in client) {
      const node = client.slots[slot]?.master;
      this.#template ??= node?.client;
      return addressIn(node);
    }
    if (!("getMasterNode" in client)) return "";
    this.#primary.follow(client.getMasterNode());
    return this.#template && this.#primary.address;
  }

  doubt(error: unknown): void {
    const [client, template] = [this.#client, this.#template];
    if (!("getMasterNode" in client) || !template) return;
    const group = settingsOf(client);
    if (!group) return void this.#rediscover(client, error);
    const unset = Object.fromEntries(Object.keys(template.options ?? {}).map((name) => [name, undefined]));
    const options = { ...unset, RESP: group.RESP, ...group.sentinelClientOptions };
    this.#primary.ask(group, client.getSentinelNode(), (address) => connect(template, options, address, () => undefined));
  }

  async discover(slot: number): Promise<void> {
    const client = this.#client;
    if ("getMasterNode" in client) this.#template = await client._execute(false, (node) => Promise.resolve(node));
    if (!("slots" in client)) return;
    const node = client.slots[slot]?.master;
    if (node) await client.nodeClient(node);
  }

  /** The user's commands wait for this, so it is only for a failure that they would have met too. */
  async #rediscover(client: Sentinel, error: unknown): Promise<void> {
    if (this.#isRediscovering || !client.isOpen) return;
    if (!(error instanceof LockConnectionError) && !hasCode(error, "READONLY")) return;
    this.#isRediscovering = true;
    let tries = 0;
    // node-redis answers this error by asking Sentinel again, and then runs the task once more.
    const task = (): Promise<void> => (tries++ === 0 ? Promise.reject(new Error("READONLY")) : Promise.resolve());
    await client._execute(false, task).catch(() => undefined);
    this.#isRediscovering = false;
  }

  addresses(): string[] {
    return "slots" in this.#client ? [...this.#client.nodeByAddress.keys()].map((node) => this.translate(node)) : [];
  }

  translate(address: string): string {
    const cluster = this.#client as Cluster;
    return addressIn(cluster.nodeByAddress.get(address)) ?? mapAddress(cluster._options?.nodeAddressMap, address);
  }

  open(address: string, database: number, onBreak: (error: unknown) => void): Connection {
    const template = this.#template;
    if (!template) throw new Error("the client has no known node");
    return connect(template, { ...template.options, ...(template === this.#client && { database }) }, address, onBreak);
  }

  /** As with `sendCommand`, which applies no prefix. */
  withPrefix(_name: string, args: Argument[]): Argument[] {
    return args;
  }
}

/** `options` take the place of the template's. */
function connect(template: Single, options: Options, address: string, onBreak: (error: unknown) => void): Connection {
  const { credentialsProvider, unsubscribe } = withOwnSubscription(options);
  const client = template.duplicate({
    ...options,
    ...PLAIN,
    credentialsProvider,
    socket: { ...options.socket, ...endpointOf(address), reconnectStrategy: false, socketTimeout: undefined },
  });
  client.on("error", onBreak).unref();
  return {
    ready: client.connect(),
    send: (name, args) => client.sendCommand([name, ...args]),
    isUp: () => client.isReady,
    close: () => {
      unsubscribe();
      if (client.isOpen) client.destroy();
    },
  };
}

/** A Sentinel client hides its settings, but `duplicate` passes them to its class. node-redis 5 has no such method. */
function settingsOf({ _self }: Sentinel): GroupOptions | undefined {
  const standIn = Object.assign(Object.create({ constructor: Object }) as object, { _self });
  return _self.duplicate?.call(standIn) as GroupOptions | undefined;
}

function addressIn(node: ClusterNode | undefined): string | undefined {
  const endpoint = node?.client?.options?.socket;
  return endpoint && addressOf(endpoint);
}

/** node-redis ends a subscription to streaming credentials only if it is closed while it is still connected. */
function withOwnSubscription(options: Options): { credentialsProvider: unknown; unsubscribe: () => void } {
  const theirs = options.credentialsProvider;
  let subscription: Subscription | undefined;
  let isOver = false;
  const unsubscribe = (): void => {
    isOver = true;
    subscription?.dispose();
    subscription = undefined;
  };
  const subscribe = async (listener: unknown): Promise<unknown> => {
    const [credentials, made] = (await theirs?.subscribe?.(listener)) ?? [];
    subscription = made;
    if (isOver) unsubscribe();
    return [credentials, { dispose: unsubscribe }];
  };
  const ours: unknown =
    theirs?.subscribe &&
    new Proxy(theirs, { get: (it, name) => (name === "subscribe" ? subscribe : (Reflect.get(it, name) as unknown)) });
  return { credentialsProvider: ours ?? theirs, unsubscribe };
}
