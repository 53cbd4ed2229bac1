import { fieldsOf } from "../protocol/terms.js";
import { type AddressMap, addressOf, type Connection, type Endpoint, mapAddress } from "./adapter.js";

const REST_MS = 250;
const TIMEOUT_MS = 2000;

export interface Group {
  name: string;
  sentinelRootNodes: Endpoint[];
  nodeAddressMap?: AddressMap;
}

/**
 * Follows the primary of a Sentinel group. node-redis hears of a failover from one Sentinel, and misses it if that
 * connection has silently died, as it does when a machine with both a primary and a Sentinel is lost.
 */
export class Primary {
  address: string | undefined;
  #theirs: string | undefined;
  #askedAt = -Infinity;

  /** Takes the word of the user's client whenever that changes. */
  follow(theirs: Endpoint | undefined): void {
    if (theirs && addressOf(theirs) !== this.#theirs) this.address = this.#theirs = addressOf(theirs);
  }

  /** Asks all the Sentinels at once, in the background, and believes the one that knows of the latest failover. */
  ask(group: Group, discovered: Endpoint | undefined, open: (address: string) => Connection): void {
    if (performance.now() < this.#askedAt + REST_MS) return;
    this.#askedAt = performance.now();
    const map = (node: Endpoint): string => mapAddress(group.nodeAddressMap, addressOf(node));
    const sentinels = new Set([...group.sentinelRootNodes.map(map), ...(discovered ? [addressOf(discovered)] : [])]);
    let latest = -1;
    for (const sentinel of sentinels) {
      askOne(() => open(sentinel), group.name).then(
        ({ epoch, node }) => {
          if (epoch > latest) [latest, this.address] = [epoch, map(node)];
        },
        () => undefined, // The request that is in doubt reports its own failure.
      );
    }
  }
}

async function askOne(open: () => Connection, name: string): Promise<{ epoch: number; node: Endpoint }> {
  const connection = open();
  const timer = setTimeout(() => connection.close(), TIMEOUT_MS).unref();
  try {
    await connection.ready;
    const epoch = Number(fieldsOf(await connection.send("SENTINEL", ["MASTER", name]))["config-epoch"]);
    // This names the new primary as soon as it is promoted, and the reply above only when the failover is over.
    const [host, port] = (await connection.send("SENTINEL", ["GET-MASTER-ADDR-BY-NAME", name])) as [string, string];
    return { epoch, node: { host, port: Number(port) } };
  } finally {
    clearTimeout(timer);
    connection.close();
  }
}
