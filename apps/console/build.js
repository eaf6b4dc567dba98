// Bundles the console into dist/apps/console. Its libraries go inside, so their licences go beside it.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const root = join(import.meta.dirname, '../..');
const outdir = join(root, 'dist/apps/console');

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: ['main.tsx', 'style.css', 'index.html', 'icon.svg'].map((file) => `apps/console/src/${file}`),
  outdir,
  loader: { '.html': 'copy', '.svg': 'copy', '.woff2': 'file' },
  alias: { 'csv-stringify/sync': 'csv-stringify/browser/esm/sync' },
  conditions: ['earmark-source'],
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2025',
  metafile: true,
  logLevel: 'warning',
});

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []),
);
const licences = [...packages].flatMap((folder) =>
  readdirSync(join(root, folder))
    .filter((file) => /^licen[cs]e/i.test(file))
    .map((file) => `${folder.split('node_modules/').at(-1)}\n\n${readFileSync(join(root, folder, file), 'utf8')}`),
);
writeFileSync(join(outdir, 'licences.txt'), licences.join('\n\n----\n\n'));
