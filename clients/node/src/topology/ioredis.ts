import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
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

interface Options extends Endpoint {
  db?: number;
  keyPrefix?: Key;
  commandTimeout?: number;
  socketTimeout?: number;
  enableOfflineQueue?: boolean;
  maxRetriesPerRequest?: number | null;
  retryStrategy?: unknown;
  tls?: object;
  enableTLSForSentinelMode?: boolean;
  sentinels?: unknown[] | null;
  sentinelCommandTimeout?: number;
  natMap?: AddressMap | null;
  redisOptions?: Options;
}

/** What is used of ioredis 5 and 6, so that neither its code nor its types need be installed. */
interface Redis extends EventEmitter {
  isCluster: false;
  options: Options;
  status: string;
  condition?: { select?: number } | null;
  manuallyClosing?: boolean;
  stream?: Socket & { servername?: string | false | null };
  duplicate(overrides: object): Redis;
  connect(): Promise<void>;
  disconnect(): void;
  call(name: string, args: Key[]): Promise<unknown>;
}

interface Cluster {
  isCluster: true;
  options: Options;
  status: string;
  manuallyClosing?: boolean;
  slots: (string[] | undefined)[];
  nodes(): Redis[];
  ping(): Promise<unknown>;
  refreshSlotsCache(): void;
}

export type IoredisClient = Redis | Cluster;

const SENTINEL_TIMEOUT_MS = 2000;
const REFRESH_MS = 1000;

const PLAIN = {
  lazyConnect: true,
  retryStrategy: null,
  sentinelRetryStrategy: null,
  reconnectOnError: null,
  enableReadyCheck: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  keyPrefix: "",
  readOnly: false,
  maintNotifications: "disabled",
};

export class IoredisAdapter implements Adapter {
  readonly isCluster: boolean;
  readonly waitsForServer: boolean;
  readonly keyPrefix: Key;
  readonly timeoutMs: number | undefined;
  readonly #client: IoredisClient;
  /** Kept, as a closed cluster forgets its nodes, and its holds must still be released. */
  #template: Redis | undefined;
  /** The Sentinels that the client was made with are out of reach. It may know others, which it does not show. */
  #hasLostSentinels = false;
  /** ioredis waits for each Sentinel for longer than a renewal can, so after a silence another is asked first. */
  #firstSentinel = 0;
  #refreshedAt = -Infinity;

  constructor(client: IoredisClient) {
    const { keyPrefix, redisOptions, enableOfflineQueue, maxRetriesPerRequest, retryStrategy } = client.options;
    const { commandTimeout, socketTimeout } = redisOptions ?? client.options;
    this.isCluster = client.isCluster;
    this.waitsForServer = enableOfflineQueue !== false && maxRetriesPerRequest !== 0 && retryStrategy !== null;
    this.keyPrefix = keyPrefix ?? "";
    this.timeoutMs = commandTimeout || socketTimeout;
    this.#client = client;
  }

  database(): number {
    const client = this.#client;
    return client.isCluster
      ? (client.options.redisOptions?.db ?? 0)
      : (client.condition?.select ?? client.options.db ?? 0);
  }

  isClosed(): boolean {
    const client = this.#client;
    // The status follows only once the sockets have closed. ioredis 5 can keep the flag after it has connected again.
    const closing =
      client.manuallyClosing && (client.isCluster ? client.status !== "connecting" : client.stream?.writableEnded);
    return client.status === "end" || closing === true;
  }

  isReply(error: unknown): boolean {
    return (error as Error | undefined)?.name === "ReplyError";
  }

  locate(slot: number): string | undefined {
    const client = this.#client;
    this.#template ??= client.isCluster ? client.nodes()[0] : client;
    return client.isCluster ? this.#template && client.slots[slot]?.[0] : "";
  }

  async discover(): Promise<void> {
    if (this.#client.isCluster) await this.#client.ping();
  }

  addresses(): string[] {
    // A client that is used only for locks would never notice that its nodes have gone.
    if (this.#client.isCluster && !this.isClosed() && performance.now() > this.#refreshedAt + REFRESH_MS) {
      this.#refreshedAt = performance.now();
      this.#client.refreshSlotsCache();
    }
    return this.#nodes().map(({ options }) => addressOf(options));
  }

  translate(address: string): string {
    return mapAddress(this.#client.options.natMap, address);
  }

  open(address: string, database: number, onBreak: (error: unknown) => void): Connection {
    const template = this.#nodes().find(({ options }) => addressOf(options) === address) ?? this.#template;
    if (!template) throw new Error("the cluster has no known node");
    const direct = this.#hasLostSentinels ? primaryOf(template) : undefined;
    const [{ sentinels }, first] = [template.options, this.#firstSentinel];
    const redis = template.duplicate({
      ...PLAIN,
      ...endpointOf(address),
      sentinels: sentinels?.map((_, at) => sentinels[(at + first) % sentinels.length]),
      ...direct,
      db: database,
      // Or else one Sentinel that hangs would use up every attempt to connect.
      sentinelCommandTimeout: template.options.sentinelCommandTimeout ?? SENTINEL_TIMEOUT_MS,
    });
    let [wasReady, hasFailed] = [false, false];
    redis.once("ready", () => (wasReady = true)).once("error", () => (hasFailed = true));
    redis.on("error", onBreak).on("end", () => onBreak(new Error("the connection has closed")));
    return {
      ready: redis.connect().then(() => redis.stream?.unref()),
      send: (name, args) => redis.call(name, args),
      isUp: () => redis.status === "ready",
      cork: () => {
        const { stream } = redis;
        stream?.cork();
        return () => stream?.uncork();
      },
      close: () => {
        // After a failure to connect, the next connection goes the other way. Sentinel is also asked again after a direct
        // connection that worked, since the user's client can stay on a primary that has been replaced.
        if ((direct || !wasReady) && sentinels) this.#hasLostSentinels = !direct;
        if (!direct && !wasReady && !hasFailed) this.#firstSentinel = first + 1;
        redis.disconnect();
      },
    };
  }

  withPrefix(name: string, args: Argument[]): Argument[] {
    // Only ioredis knows which arguments are keys, so let it build the command for a stand-in that sends nothing.
    const standIn = Object.assign(Object.create(this.#client) as { call(name: string, args: Argument[]): Argument[] }, {
      options: { keyPrefix: this.keyPrefix },
      sendCommand: (command: { args: Argument[] }) => command.args,
    });
    return standIn.call(name.toLowerCase(), args); // ioredis 5 knows no other case.
  }

  #nodes(): Redis[] {
    return this.#client.isCluster ? this.#client.nodes() : [];
  }
}

/** The settings that lead straight to the primary that this client of Sentinel's is connected to. */
function primaryOf({ status, stream, options }: Redis): object | undefined {
  if (status !== "ready" || !stream) return undefined;
  const tls = options.enableTLSForSentinelMode
    ? { servername: stream.servername || undefined, ...options.tls }
    : undefined;
  return { sentinels: null, host: stream.remoteAddress, port: stream.remotePort, tls };
}
