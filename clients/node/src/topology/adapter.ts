import type { Argument, Key } from "../types.js";

/** One socket, which never reconnects, resends or times out by itself, and does not keep the process alive. */
export interface Connection {
  readonly ready: Promise<unknown>;
  send(name: string, args: Key[]): Promise<unknown>;
  /** Holds writes back until the function that it gives is called. A library that does so by itself needs none. */
  cork?(): () => void;
  isUp(): boolean;
  close(): void;
}

/** All that differs between client libraries. An address is `host:port`, or empty where the settings name the server. */
export interface Adapter {
  readonly isCluster: boolean;
  /** Whether the user's own commands wait for a server that is away, and do not fail at once. */
  readonly waitsForServer: boolean;
  readonly keyPrefix: Key;
  readonly timeoutMs: number | undefined;
  database(): number;
  isClosed(): boolean;
  /** Whether an error in connecting is the server's own refusal. */
  isReply(error: unknown): boolean;
  /** Where the user's client would send a key of this slot, if it knows yet. */
  locate(slot: number): string | undefined;
  /** Has the user's client find that out. */
  discover(slot: number): Promise<unknown>;
  /** Outside a cluster: the address may no longer be the primary's. A library that asks Sentinel anew needs none. */
  doubt?(error: unknown): void;
  /** The cluster's nodes. It is asked only when one of them is in doubt. */
  addresses(): string[];
  /** Applies the user's address map to an address from a redirect. */
  translate(address: string): string;
  open(address: string, database: number, onBreak: (error: unknown) => void): Connection;
  /** The arguments of a guarded write, as the library would send them. */
  withPrefix(name: string, args: Argument[]): Argument[];
}

export interface Endpoint {
  host?: string;
  port?: number;
}

export type AddressMap = Record<string, Endpoint | undefined> | ((address: string) => Endpoint | null | undefined);

export function addressOf({ host, port }: Endpoint): string {
  return `${host}:${port}`;
}

export function endpointOf(address: string): Endpoint {
  const colon = address.lastIndexOf(":");
  return address ? { host: address.slice(0, colon), port: Number(address.slice(colon + 1)) } : {};
}

export function mapAddress(map: AddressMap | null | undefined, address: string): string {
  const endpoint = typeof map === "function" ? map(address) : map?.[address];
  return endpoint ? addressOf(endpoint) : address;
}
