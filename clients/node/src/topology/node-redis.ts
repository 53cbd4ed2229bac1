import type { EventEmitter } from "node:events";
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

/** What is used of node-redis 5 and 6, so that neither its code nor its types need be installed. */
interface Common {
  isOpen: boolean;
  _keyPrefix?: Key;
  _commandOptions?: { timeout?: number };
}

interface Subscription {
  dispose(): void;
}

interface Single extends Common, EventEmitter {
  options?: {
    database?: number;
    disableOfflineQueue?: boolean;
    credentialsProvider?: { type: string; subscribe?(listener: unknown): Promise<[unknown, Subscription]> };
    socket?: Endpoint & { socketTimeout?: number; reconnectStrategy?: unknown };
  };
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
  #primary: string | undefined;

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
    const primary = client.getMasterNode();
    if (primary) this.#primary = addressOf(primary);
    return this.#template && this.#primary;
  }

  async discover(slot: number): Promise<void> {
    const client = this.#client;
    if ("getMasterNode" in client) this.#template = await client._execute(false, (node) => Promise.resolve(node));
    if (!("slots" in client)) return;
    const node = client.slots[slot]?.master;
    if (node) await client.nodeClient(node);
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
    const { credentialsProvider, unsubscribe } = withOwnSubscription(template);
    const client = template.duplicate({
      ...PLAIN,
      credentialsProvider,
      ...(template === this.#client && { database }),
      socket: {
        ...template.options?.socket,
        ...endpointOf(address),
        reconnectStrategy: false,
        socketTimeout: undefined,
      },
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

  /** As with `sendCommand`, which applies no prefix. */
  withPrefix(_name: string, args: Argument[]): Argument[] {
    return args;
  }
}

function addressIn(node: ClusterNode | undefined): string | undefined {
  const endpoint = node?.client?.options?.socket;
  return endpoint && addressOf(endpoint);
}

/** node-redis ends a subscription to streaming credentials only if it is closed while it is still connected. */
function withOwnSubscription({ options }: Single): { credentialsProvider: unknown; unsubscribe: () => void } {
  const theirs = options?.credentialsProvider;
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
