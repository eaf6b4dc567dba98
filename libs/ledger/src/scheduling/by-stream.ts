/** A map by tenant and operation. Joining the two ids into one key would cost more than the look-up. */
export class ByStream<Value> {
  private readonly tenants = new Map<string, Map<string, Value>>();

  get(tenantId: string, operationId: string): Value | undefined {
    return this.tenants.get(tenantId)?.get(operationId);
  }

  set(tenantId: string, operationId: string, value: Value): void {
    if (!this.tenants.get(tenantId)?.set(operationId, value))
      this.tenants.set(tenantId, new Map([[operationId, value]]));
  }

  delete(tenantId: string, operationId: string): void {
    const own = this.tenants.get(tenantId);
    if (own?.delete(operationId) && own.size === 0) this.tenants.delete(tenantId);
  }

  values(): Value[] {
    return [...this.tenants.values()].flatMap((own) => [...own.values()]);
  }
}
