/** Makes a client of any supported library and version, as its user would. */

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type * as Ioredis from "ioredis";
import type { Client } from "leaselock";
import type * as NodeRedis from "redis";

/** Their names in package.json. */
export const LIBRARIES = ["ioredis", "ioredis-5", "ioredis-oldest", "redis", "redis-oldest"];

export interface Settings {
  mode?: "standalone" | "sentinel" | "cluster";
  host: string;
  port: number;
  protocol?: 2 | 3;
  service?: string;
  db?: number;
  username?: string;
  password?: string;
  ca?: string;
  plain_sentinels?: boolean;
  spare_port?: number;
  addressMap?: Record<string, { host: string; port: number }>;
  /** More of the library's own options. */
  extra?: object;
}

export interface Connected {
  client: Client;
  disconnect: () => unknown;
}

const load = createRequire(__filename);
const ignore = () => undefined;

export async function connect(library: string, settings: Settings): Promise<Connected> {
  return library.startsWith("ioredis") ? ioredis(load(library), settings) : nodeRedis(load(library), settings);
}

function sentinelsOf({ host, port, spare_port }: Settings): { host: string; port: number }[] {
  return [{ host, port }, ...(spare_port ? [{ host, port: spare_port }] : [])];
}

function ioredis(library: typeof Ioredis, settings: Settings): Connected {
  const { mode, host, port, protocol = 2, service, db, username, password, ca, extra } = settings;
  const options = { protocol, db, username, password, tls: ca ? { ca: readFileSync(ca) } : undefined, ...extra };
  const sentinelTls = ca
    ? { sentinelTLS: settings.plain_sentinels ? undefined : options.tls, enableTLSForSentinelMode: true }
    : {};
  const group = mode === "sentinel" ? { sentinels: sentinelsOf(settings), name: service, ...sentinelTls } : {};
  const client =
    mode === "cluster"
      ? new library.Cluster([{ host, port }], { redisOptions: options, natMap: settings.addressMap })
      : new library.default({ host, port, ...group, ...options });
  client.on("error", ignore);
  return { client, disconnect: () => client.disconnect() };
}

async function nodeRedis(library: typeof NodeRedis, settings: Settings): Promise<Connected> {
  const { mode, host, port, protocol: RESP = 2, service = "", db, username, password, ca, extra } = settings;
  const socket = ca ? { host, port, tls: true as const, ca: readFileSync(ca) } : { host, port };
  const options = { database: db, username, password, socket };
  const client =
    mode === "cluster"
      ? library.createCluster({ RESP, rootNodes: [{ socket }], defaults: options, nodeAddressMap: settings.addressMap })
      : mode === "sentinel"
        ? library.createSentinel({
            RESP,
            name: service,
            sentinelRootNodes: sentinelsOf(settings),
            nodeClientOptions: options,
            sentinelClientOptions: settings.plain_sentinels ? {} : { socket },
          })
        : library.createClient({ RESP, ...options, ...extra });
  (client as NodeJS.EventEmitter).on("error", ignore);
  await client.connect();
  return { client, disconnect: () => client.isOpen && client.destroy() };
}
