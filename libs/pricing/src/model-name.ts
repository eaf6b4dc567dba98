const VENDOR = /^(?:.*\/)?(?:(?:[a-z-]+\.){1,2}(?=[a-z]))?/;

/** What stands before a model's own name, such as `us.anthropic.` or `openai/`. */
export const vendorOf = (model: string): string => VENDOR.exec(model.toLowerCase())![0];

/** A model's name without the vendor, region, date and revision that providers add to it. */
export function stem(model: string): string {
  return model
    .toLowerCase()
    .replace(VENDOR, '')
    .replace(/-v\d+:\d+$/, '')
    .replace(/[-@](?:20\d\d-?\d\d-?\d\d|\d{4}|0\d\d|latest)$/, '')
    .replaceAll('.', '-');
}
