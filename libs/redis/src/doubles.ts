/** Lua's numbers are exact only to 2⁵³, so amounts travel as two limbs. */
const LIMB = 10n ** 15n;

/** Little-endian doubles, for Lua's `struct.unpack`. */
export class Doubles {
  private readonly buffer: Buffer;
  private readonly view: DataView;
  private length = 0;

  constructor(capacity: number) {
    this.buffer = Buffer.allocUnsafe(8 * capacity);
    this.view = new DataView(this.buffer.buffer, this.buffer.byteOffset, this.buffer.length);
  }

  get bytes(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  push(value: number): this {
    this.view.setFloat64(this.length, value, true);
    this.length += 8;
    return this;
  }

  /** No level is negative in Redis, so all negative amounts compare alike and are sent as -1. */
  pushLimbs(amount: bigint): this {
    if (amount < LIMB) return this.push(0).push(amount >= 0n ? Number(amount) : -1);
    return this.push(Number(amount / LIMB)).push(Number(amount % LIMB));
  }
}
