// Bundles the client, with the metering library, into dist, and writes the types that its users can reach.
// The wire types are written out in full, because the contracts infer them through zod.
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { API, formatDiagnostics, TypeFormatFlags } from 'typescript/sync';
import manifest from './package.json' with { type: 'json' };

const here = (...path) => join(import.meta.dirname, ...path);

rmSync(here('dist'), { recursive: true, force: true });
buildSync({
  absWorkingDir: here(),
  entryPoints: ['src/earmark.ts'],
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  platform: 'node',
  conditions: ['earmark-source'],
  external: Object.keys(manifest.dependencies),
});

using api = new API({ cwd: here('../..') });
const program = api.createProgram([here('src/earmark.ts')], {
  ...api.parseConfigFile(here('../../tsconfig.json')).options,
  declaration: true,
  stripInternal: true,
});

const { checker } = program.getProject();
const { NoTruncation, InTypeAlias, UseAliasDefinedOutsideCurrentScope } = TypeFormatFlags;
const inFull = NoTruncation | InTypeAlias | UseAliasDefinedOutsideCurrentScope;
const wire = checker.getExportsOfModule(checker.getSymbolOfSourceFile(here('src/wire.ts')));
const declare = (symbol) =>
  `export type ${symbol.name} = ${checker.typeToString(checker.getDeclaredTypeOfSymbol(symbol), undefined, inFull)};\n`;
writeFileSync(here('dist/wire.d.ts'), wire.map(declare).join(''));

// Each module's types, starting from the entry point and following what the types import.
const modules = new Set(['earmark']);
for (const name of modules) {
  if (name === 'wire') continue;
  const source = here('src', `${name}.ts`);
  const { diagnostics, outputFiles } = program.getDeclarationEmit([source]);
  const faults = [...program.getSemanticDiagnostics(source), ...diagnostics];
  if (faults.length > 0) throw new Error(formatDiagnostics(faults, program));
  const [{ text }] = outputFiles.values();
  writeFileSync(here('dist', `${name}.d.ts`), text);
  for (const [, imported] of text.matchAll(/['"]\.\/([\w-]+)\.js['"]/g)) modules.add(imported);
}
