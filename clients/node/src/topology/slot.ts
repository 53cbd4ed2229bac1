const SLOTS = 16384;

/** A key's cluster slot: the CRC-16/XMODEM of its hash tag, or else of all of it. node-redis exports none. */
export function slotOf(key: Buffer): number {
  const start = key.indexOf("{") + 1;
  const end = start > 0 ? key.indexOf("}", start) : -1;
  let crc = 0;
  for (const byte of end > start ? key.subarray(start, end) : key) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc % SLOTS;
}
